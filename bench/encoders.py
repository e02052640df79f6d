"""Times text encoders on the CPU: an ONNX model as a JSON program beside ONNX Runtime, and a
PyTorch model through torch.compile beside eager PyTorch.

    python3 -m bench.encoders --threads 1 onnx Xenova/all-MiniLM-L6-v2
    python3 -m bench.encoders --threads 2 torch google-bert/bert-base-uncased

The model is a name on the Hugging Face Hub, or a folder. The two runners take turns, and each
figure is the shortest call of all rounds, so that other work on the machine matters little.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import safetensors.numpy
import torch
import transformers

import dotrt

CONVERTER = Path(__file__).parent.parent / "samples" / "onnx_to_json.py"
TOLERANCE = 1e-4  # in the 2-norm, relative to the peer's states
TURN_SECONDS = 0.1
REST_SECONDS = 0.15  # lets the other runner's threads stop spinning

Request = dict[str, Any]
Runner = Callable[[Request], Any]


def onnx_runners(name: str, threads: int) -> tuple[Runner, Runner]:
    import onnxruntime  # the other mode does without it

    source = Path(name) / "onnx/model.onnx"
    if not source.exists():
        source = huggingface_hub.hf_hub_download(name, "onnx/model.onnx")

    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "model.json"
        bounds = ["batch_size=64", "sequence_length=512"]
        subprocess.run([sys.executable, CONVERTER, source, program, *bounds], check=True)
        function = dotrt.load(program)
        weights = safetensors.numpy.load_file(program.with_suffix(".safetensors"))

    def ours(request: Request) -> Any:
        arrays = weights | request
        return function(*(arrays[port.name] for port in function.parameters))

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
    return ours, lambda request: session.run(None, request)[0]


def torch_runners(name: str, threads: int) -> tuple[Runner, Runner]:
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    model = transformers.AutoModel.from_pretrained(name)

    def encode(encoder: Any, request: Request) -> Any:
        tensors = {key: torch.from_numpy(request[key]) for key in ("input_ids", "attention_mask")}
        return encoder(**tensors).last_hidden_state.numpy()

    return partial(encode, torch.compile(model, backend="dotrt")), partial(encode, model)


def make_request(batch: int, tokens: int) -> Request:
    ids = np.random.default_rng(0).integers(1000, 20000, (batch, tokens))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


def shortest_call(call: Callable[[], object], clock: Callable[[], float]) -> float:
    time.sleep(REST_SECONDS)
    times: list[float] = []
    while sum(times) < TURN_SECONDS:
        start = clock()
        call()
        times.append(clock() - start)
    return min(times)


def measure(ours: Runner, peer: Runner, request: Request, options: argparse.Namespace) -> str:
    expected = peer(request)
    error = np.linalg.norm(ours(request) - expected) / np.linalg.norm(expected)
    if not error < TOLERANCE:
        sys.exit(f"dotrt's states are {error:.1e} from the peer's")

    # One thread's CPU time leaves out the time for which another process had its core.
    clock = time.thread_time if options.threads == 1 else time.perf_counter
    rounds = [
        [shortest_call(partial(runner, request), clock) for runner in (ours, peer)]
        for _ in range(options.rounds)
    ]

    our_ms, peer_ms = 1e3 * np.min(rounds, axis=0)
    low, high = np.quantile([theirs / own for own, theirs in rounds], [0.25, 0.75])
    return f"{our_ms:.2f} | {peer_ms:.2f} | {peer_ms / our_ms:.2f} | {low:.2f} to {high:.2f}"


def main() -> None:
    modes = {"onnx": onnx_runners, "torch": torch_runners}
    parser = argparse.ArgumentParser(
        "python3 -m bench.encoders",
        description=__doc__,
        formatter_class=argparse.RawTextHelpFormatter,
    )
    parser.add_argument("mode", choices=modes)
    parser.add_argument("model")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--tokens", type=int, nargs="+", default=[8, 32, 128, 512])
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()

    # dotrt reads these when it first opens the CPU.
    os.environ["DOTRT_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = str(options.threads)
    ours, peer = modes[options.mode](options.model, options.threads)

    print("| Tokens | dotrt ms | Peer ms | Speed-up | Middle half of the rounds |")
    print("|---:|---:|---:|---:|---|")
    for tokens in options.tokens:
        figures = measure(ours, peer, make_request(options.batch, tokens), options)
        print(f"| {tokens} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
