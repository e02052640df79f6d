"""Pretrained models, beside transformers. They are downloaded from Hugging Face."""

import io
import itertools
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers

import dotrt

SAMPLES = Path(__file__).parents[2] / "samples"
sys.path.insert(0, str(SAMPLES))

import chat  # noqa: E402
import gpt2  # noqa: E402

GPT2 = "openai-community/gpt2"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def greedy_tokens(model, prompt, count):
    ids = torch.tensor([prompt])
    tokens = model.generate(ids, max_new_tokens=count, min_new_tokens=count, do_sample=False)
    return tokens[0, len(prompt) :].tolist()


def test_the_sample_gives_transformers_first_50_tokens(device):
    tokenizer = transformers.AutoTokenizer.from_pretrained(GPT2)
    prompt = " ".join(["A matrix is a table of numbers, and a product of two is a third."] * 3)
    tokens = tokenizer.encode(prompt)
    assert len(tokens) > gpt2.PROMPT_CHUNK

    folder = gpt2.find_model(GPT2)
    weights = gpt2.load_weights(folder)
    generator = gpt2.Generator(gpt2.load_config(folder), weights, device, np.float32)
    model = transformers.AutoModelForCausalLM.from_pretrained(GPT2)

    for start in (tokens, tokenizer.encode("The best way to multiply two matrices is")):
        actual = list(itertools.islice(generator.generate(start), 50))
        assert actual == greedy_tokens(model, start, 50)


@pytest.fixture(scope="module")
def small_model(tmp_path_factory):
    """Random weights, in a folder. The context is short."""
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        n_layer=2, n_head=2, n_embd=32, n_positions=40, initializer_range=0.3
    )
    model, folder = transformers.GPT2LMHeadModel(config).eval(), tmp_path_factory.mktemp("model")

    model.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(GPT2).save_pretrained(folder)
    return model, folder


@pytest.mark.parametrize("length", [0, 1, 32, 33, 40, 100])
def test_a_prompt_may_have_any_length(length, small_model, device):
    model, folder = small_model
    config = gpt2.load_config(folder)
    generator = gpt2.Generator(config, gpt2.load_weights(folder), device, np.float32)

    prompt = list(range(length))
    seen = prompt[-40:] or [config.end_token]
    for token in itertools.islice(generator.generate(prompt), 45):
        assert token == model(torch.tensor([seen])).logits[0, -1].argmax()
        seen = [*seen, token] if len(seen) < 40 else [*seen, token][-20:]


def test_the_sample_is_a_command(small_model, tmp_path):
    def run(folder):
        command = [sys.executable, SAMPLES / "gpt2.py", "Hello", "--tokens", "5", "--model", folder]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    model, folder = small_model
    tokenizer = transformers.AutoTokenizer.from_pretrained(GPT2)
    expected = tokenizer.decode(greedy_tokens(model, tokenizer.encode("Hello"), 5))

    assert run(folder).stdout == f"Hello{expected}\n"
    assert "it has no config.json" in run(tmp_path).stderr


def test_the_chat_gives_transformers_first_50_tokens(device):
    torch.compiler.reset()
    dotrt.torch_report(clear=True)

    conversation = chat.Chat(SMOLLM, device, "float32", 128)
    conversation.turns.append({"role": "user", "content": "Explain how to multiply matrices."})
    prompt = conversation.encode()
    actual = list(itertools.islice(conversation.generator.generate(prompt), 50))

    assert actual == greedy_tokens(conversation.generator.model.cpu(), prompt, 50)
    (graph,) = dotrt.torch_report().graphs
    assert (len(graph.programs), graph.in_pytorch) == (1, {})


@pytest.fixture(scope="module")
def small_llama(tmp_path_factory):
    """Random weights, in a folder."""
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM)
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=1,
        num_attention_heads=2,
        initializer_range=0.3,
    )
    model, folder = transformers.LlamaForCausalLM(config).eval(), tmp_path_factory.mktemp("llama")

    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, tokenizer, folder


def test_a_chat_prompt_may_have_any_length_and_may_continue_the_cache(small_llama, device):
    torch.compiler.reset()
    model, _, folder = small_llama
    generator = chat.Chat(str(folder), device, "float32", 140).generator

    def answer(prompt):
        tokens = list(itertools.islice(generator.generate(prompt), 5))
        assert tokens == greedy_tokens(model, prompt, min(5, 140 - len(prompt)))
        return tokens

    for length in (1, chat.PROMPT_CHUNK, 2 * chat.PROMPT_CHUNK + 1, 138, 3):
        prompt = list(range(length, 2 * length))
        tokens = answer(prompt)
    answer([*prompt, *tokens, *range(70)])
    answer(generator.seen)


def test_the_chat_answers_each_line_and_forgets_old_turns(small_llama, monkeypatch, capsys):
    torch.compiler.reset()
    model, tokenizer, folder = small_llama

    def reply(*texts):
        roles = itertools.cycle(["user", "assistant"])
        turns = [{"role": role, "content": x} for role, x in zip(roles, texts, strict=False)]
        prompt = tokenizer.apply_chat_template(turns, add_generation_prompt=True).input_ids
        return tokenizer.decode(greedy_tokens(model, prompt, 4))

    # The context of 60 tokens holds two short turns, and not the long message.
    lines = ["One", "", "Two", "Three", "long " * 60, "Four"]
    options = ["--model", str(folder), "--tokens", "4", "--context", "60", "--dtype", "float32"]
    monkeypatch.setattr(sys, "argv", ["chat.py", *options])
    monkeypatch.setattr(sys, "stdin", io.StringIO("\n".join(lines)))
    chat.main()

    first = reply("One")
    second = reply("One", first, "Two")
    printed = capsys.readouterr()
    assert printed.out.splitlines() == [first, second, reply("Two", second, "Three"), reply("Four")]
    assert printed.err.count("tokens a second") == 4
    assert "needs a larger --context" in printed.err


def test_the_chat_refuses_another_architecture(small_model, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["chat.py", "Hello", "--model", str(small_model[1])])
    with pytest.raises(SystemExit, match="the type gpt2, not llama"):
        chat.main()


def test_minilm_gives_pytorchs_embeddings_with_every_dot_in_dotrt(device):
    torch.compiler.reset()
    dotrt.torch_report(clear=True)

    model = transformers.AutoModel.from_pretrained(MINILM).to(device)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
    compiled = torch.compile(model, backend="dotrt", fullgraph=True)

    def embed(encoder, sentences):
        batch = tokenizer(sentences, padding=True, return_tensors="pt").to(device)
        states = encoder(**batch).last_hidden_state * batch.attention_mask[..., None]
        return torch.nn.functional.normalize(states.sum(1))

    with torch.no_grad():
        for sentences in (["Rows meet columns.", "Yes"], ["One", "Two words", "And then three."]):
            torch.testing.assert_close(embed(compiled, sentences), embed(model, sentences))

    # Each layer has six projections and attention's two products, and the pooler has one more.
    for graph in dotrt.torch_report().graphs:
        assert graph.in_dotrt["aten.addmm"] + graph.in_dotrt["aten.bmm"] == 6 * 8 + 1
        assert graph.in_pytorch == {}
    assert len(dotrt.torch_report().graphs) == 2


def test_minilm_from_onnx_gives_transformers_states(device, tmp_path):
    source = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    bounds = ["batch_size=8", "sequence_length=512"]
    command = [sys.executable, SAMPLES / "onnx_to_json.py", source, tmp_path / "m.json", *bounds]
    subprocess.run(command, check=True)

    encode = dotrt.load(tmp_path / "m.json")
    assert [result.name for result in encode.results] == ["last_hidden_state"]
    weights = safetensors.numpy.load_file(tmp_path / "m.safetensors")
    model = transformers.AutoModel.from_pretrained(MINILM).double()
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)

    for sentences in (["Rows meet columns."], ["One", "Two words", "And then three."]):
        batch = tokenizer(sentences, padding=True, return_tensors="pt")
        arrays = weights | {name: tensor.numpy() for name, tensor in batch.items()}
        actual = encode(
            *(torch.tensor(arrays[port.name], device=device) for port in encode.parameters),
            sizes=dict(zip(["batch_size", "sequence_length"], batch.input_ids.shape, strict=True)),
        )

        # The states reach 6, and PyTorch's own f32 is 2e-5 from this f64.
        expected = model(**batch).last_hidden_state.detach()
        torch.testing.assert_close(actual.cpu().double(), expected, atol=1e-4, rtol=0)
