"""The architectures of transformers through torch.compile, with tiny random weights, against eager
PyTorch."""

import copy
import re

import pytest
import torch
import transformers

import dotrt

SIZES = {
    "vocab_size": 96,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
}
DECODER = SIZES | {
    "num_key_value_heads": 2,
    "head_dim": 16,
    "initializer_range": 0.15,
    "pad_token_id": 0,
    "eos_token_id": None,
}
DECODERS = {
    "llama": {},
    "qwen2": {},
    "qwen3": {},
    "gemma2": {"num_hidden_layers": 2, "sliding_window": 7},  # decoding passes the window's end
    "phi3": {},
    "mixtral": {"num_local_experts": 4},
    "qwen3_moe": {"num_experts": 4, "moe_intermediate_size": 32},
}


@pytest.fixture(autouse=True)
def _fresh():
    torch.manual_seed(0)
    torch.compiler.reset()
    dotrt.torch_report(clear=True)


def decoder(name, dtype, device, **fields):
    config = transformers.AutoConfig.for_model(name, **(DECODER | DECODERS[name] | fields))
    return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval().to(device)


def assert_one_program_each():
    assert dotrt.torch_report().in_pytorch == {}
    assert {len(graph.programs) for graph in dotrt.torch_report().graphs} == {1}


def operators_of(step):
    """Returns the operators that PyTorch runs in a call, and that neither allocate nor view."""
    with torch.autograd.profiler.profile() as profile:
        step()

    events = (x for x in profile.function_events if x.name.startswith("aten::"))
    names = {x.name for x in events if not (x.cpu_parent and "aten::" in x.cpu_parent.name)}
    free = "empty_strided empty view permute transpose as_strided detach alias"
    checks = "is_nonzero _assert_async"
    return {name.removeprefix("aten::") for name in names} - {*free.split(), *checks.split()}


# ---- Decoders ----


def generated_logits(model, prompt, **options):
    """The tokens are forced, so that a rounding cannot send two runs down different paths."""
    return model.generate(
        prompt,
        attention_mask=(prompt != 0).long(),
        max_new_tokens=5,
        do_sample=False,
        prefix_allowed_tokens_fn=lambda row, tokens: [7 * len(tokens) + row],
        cache_implementation="static",
        output_logits=True,
        return_dict_in_generate=True,
        **options,
    ).logits


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["f32", "bf16"])
@pytest.mark.parametrize("name", DECODERS)
def test_generate_leaves_nothing_in_pytorch(name, dtype, device):
    # In bf16 a token takes all four experts, since a rounding could change which two it chose.
    is_exact = dtype == torch.float32
    eager = decoder(name, dtype, device, num_experts_per_tok=2 if is_exact else 4)
    model = copy.deepcopy(eager)
    model.forward = torch.compile(model.forward, backend="dotrt", fullgraph=True)

    prompt = torch.tensor([[0, 0, 5, 17, 3], [9, 80, 41, 2, 66]], device=device)
    actual = torch.stack(generated_logits(model, prompt))
    expected = torch.stack(generated_logits(eager, prompt, disable_compile=True))

    assert (actual - expected).norm() < (1e-5 if is_exact else 0.03) * expected.norm()

    # A new cache copies each layer's counter from the CPU to its device.
    prompt_graph, *steps = dotrt.torch_report().graphs
    uploads = {"aten._to_copy": eager.config.num_hidden_layers} if device == "cuda" else {}
    assert prompt_graph.in_pytorch == uploads
    assert steps
    assert all(step.in_pytorch == {} for step in steps)
    assert {len(graph.programs) for graph in (prompt_graph, *steps)} == {1}


@pytest.mark.parametrize("tokens", [1, 128])
def test_a_step_has_fused_attention_ragged_dots_and_a_cache_in_place(tokens, device):
    model = decoder("mixtral", torch.bfloat16, device, head_dim=64)
    cache = transformers.StaticCache(model.config, max_cache_len=1024)
    cache.early_initialization(4, 2, 64, model.dtype, model.device)
    words = torch.randint(96, (4, tokens), device=device)

    compiled = torch.compile(model, backend="dotrt", fullgraph=True)
    with torch.no_grad():
        compiled(words, None, None, cache)

    assert_one_program_each()
    (program,) = dotrt.torch_report().graphs[0].programs
    assert program.to_json().count('"ragged-dot"') == 2

    # The keys, the values and their count are overwritten, and no thunk copies the keys or values.
    updated = [port for port in program.results if port.alias is not None]
    caches = [f"(parameter {port.alias})" for port in updated if len(port.shape) == 4]
    thunks = re.split(r"\n +\d+  %", program.explain(target="sm_90"))
    copies = [thunk for thunk in thunks if ": copy by" in thunk]
    assert (len(updated), len(caches)) == (3, 2)
    assert not any(cache in thunk for thunk in copies for cache in caches)
    assert sum(": attention by" in thunk for thunk in thunks) == 1


@pytest.mark.parametrize("name", ["gemma2", "cohere"])
def test_training_leaves_nothing_in_pytorch(name, device):
    """Gemma caps its logits, and Cohere's rotary embedding takes every other element."""
    config = transformers.AutoConfig.for_model(name, **DECODER)
    model = transformers.AutoModelForCausalLM.from_config(config).to(device)
    words = torch.randint(96, (2, 6)).to(device)

    def gradients(forward):
        loss = forward(words, labels=words, use_cache=False).loss
        return torch.autograd.grad(loss, list(model.parameters()))

    compiled = torch.compile(model, backend="dotrt", fullgraph=True)
    torch.testing.assert_close(gradients(compiled), gradients(model))
    assert_one_program_each()


def test_the_experts_gradients_run_in_dotrt_in_f32(device):
    model, words = decoder("mixtral", torch.float32, device), torch.randint(96, (2, 6)).to(device)
    compiled = torch.compile(model, backend="dotrt", fullgraph=True)
    if not hasattr(torch.ops.transformers, "grouped_mm_fallback_backward"):
        pytest.skip("no compiler can trace this gradient in older versions of transformers")

    def gradients(forward):
        loss = forward(words, use_cache=False).logits.square().mean()
        return torch.autograd.grad(loss, list(model.parameters()))

    torch.testing.assert_close(gradients(compiled), gradients(model))
    assert_one_program_each()


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("rows", "ragged_dots"), [(3, 0), (300, 2)])
def test_many_rows_that_look_up_their_experts_become_ragged_dots(
    rows, ragged_dots, dynamic, device
):
    def layer(x, weights, experts):
        hidden = torch.bmm(weights[experts], x[..., None]).squeeze(-1)
        return torch.bmm(hidden[:, None], weights[-1 - experts]).squeeze(1)

    # Sums of small integers are exact in any order. One expert gets no rows.
    x, weights = (torch.randint(-1, 2, shape).float() for shape in ((rows, 256), (5, 128, 256)))
    inputs = [tensor.to(device) for tensor in (x, weights, torch.randint(4, (rows,)))]
    compiled = torch.compile(layer, backend="dotrt", fullgraph=True, dynamic=dynamic)

    assert torch.equal(compiled(*inputs), layer(*inputs))
    assert_one_program_each()
    assert dotrt.torch_report().graphs[0].programs[0].to_json().count('"ragged-dot"') == ragged_dots


# ---- Other models ----

WORDS = torch.tensor([[5, 17, 3, 8, 0, 0], [9, 80, 41, 2, 66, 7]])
TEXT = {"input_ids": WORDS, "attention_mask": (WORDS != 0).long()}
ANSWER = {"decoder_input_ids": WORDS[:, :4].clone(), "use_cache": False}
WHISPER = {"d_model": 32, "num_mel_bins": 8, "max_source_positions": 10} | {
    f"{part}_{size}": count
    for part in ("encoder", "decoder")
    for size, count in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 48))
}

# The fields of the config, the inputs, and the convolutions.
OTHERS = {
    "bert": (SIZES, TEXT, 0),
    "t5": ({"vocab_size": 96, "d_model": 32, "d_ff": 48, "num_layers": 1}, TEXT | ANSWER, 0),
    "vit": (SIZES | {"image_size": 32}, {"pixel_values": torch.randn(2, 3, 32, 32)}, 1),
    "whisper": (WHISPER, {"input_features": torch.randn(2, 8, 20)} | ANSWER, 2),
}


@pytest.mark.parametrize("name", OTHERS)
def test_only_convolutions_stay_in_pytorch_and_cost_no_copy(name, device):
    fields, given, convolutions = OTHERS[name]
    config = transformers.AutoConfig.for_model(name, **fields)
    model = transformers.AutoModel.from_config(config).eval().to(device)
    compiled = torch.compile(model, backend="dotrt", fullgraph=True)
    inputs = {key: x.to(device) if torch.is_tensor(x) else x for key, x in given.items()}

    with torch.no_grad():
        torch.testing.assert_close(compiled(**inputs)[0], model(**inputs)[0], atol=1e-4, rtol=0)
        operators = operators_of(lambda: compiled(**inputs))

    assert operators == ({"convolution"} if convolutions else set())
    assert sum(dotrt.torch_report().in_pytorch.values()) == convolutions
