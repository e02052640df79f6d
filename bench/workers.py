"""Gives each case a process of its own, so that a crash, a hang or a fault on the GPU loses one
case only, and so that the case's memory is freed when it has been timed.

The cases of a batch compile side by side. Then they are timed one at a time, on an idle machine.
"""

import math
import multiprocessing
import os
import platform
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection

from .report import Row
from .suites import load_suite

# In the messages of PyTorch, dotrt, XLA and cuBLAS.
OUT_OF_MEMORY = ("out of memory", "outofmemory", "resource exhausted", "alloc failed")


@dataclass(frozen=True)
class Settings:
    suite: str
    device: str
    peers: Sequence[str]
    tune: bool
    seed: int
    jobs: int
    timeout: float


def describe_setup(device: str) -> str:
    import torch

    names = {"dotrt": "dotrt", "torch": "PyTorch", "jax": "JAX"}
    versions = [f"{names[m]} {sys.modules[m].__version__}" for m in names if m in sys.modules]
    host = f"{os.cpu_count()} {platform.machine()} cores"
    return ", ".join([host if device == "cpu" else torch.cuda.get_device_name(), *versions])


def work(settings: Settings, name: str, parent: Connection) -> None:
    """Sends None when the case is ready to be timed, and then the case's row."""
    os.dup2(2, 1)  # what a library prints must stay out of the tables
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    if settings.device == "cpu":
        os.environ["JAX_PLATFORMS"] = "cpu"

    def await_turn() -> None:
        parent.send(None)
        parent.recv()

    try:
        from .measure import measure

        build = load_suite(settings.suite, settings.seed)[name]
        row = measure(build, settings.device, settings.peers, settings.tune, await_turn)
        package = sys.modules["dotrt"].__file__
        parent.send(row | {"setup": describe_setup(settings.device), "package": package})
    except Exception as failure:
        parent.send(failed_row(f"{type(failure).__name__}: {failure}"))
        raise


def failed_row(reason: str) -> Row:
    return {"us": {}, "failed": {"the case": " ".join(reason.split())[:400]}}


class Worker:
    def __init__(self, settings: Settings, name: str) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, other_end = context.Pipe()
        self.process = context.Process(target=work, args=(settings, name, other_end))
        self.process.start()
        other_end.close()

    def receive(self, deadline: float, request: str | None = None) -> Row | None:
        """None if the case awaits its turn. After a row, the process has ended."""
        try:
            if request:
                self.pipe.send(request)
            has_answered = self.pipe.poll(max(0, deadline - time.monotonic()))
            row: Row | None = self.pipe.recv() if has_answered else failed_row("it timed out")
        except (EOFError, ConnectionError):
            self.process.join(5)
            row = failed_row(f"its process ended with status {self.process.exitcode}")

        if row:
            self.end()
        return row

    def end(self) -> None:
        self.process.kill()  # an orderly exit takes the frameworks seconds
        self.process.join()


def run_batch(settings: Settings, names: Sequence[str]) -> Iterator[Row]:
    workers = {name: Worker(settings, name) for name in names}
    try:
        deadline = time.monotonic() + settings.timeout
        failures = {name: worker.receive(deadline) for name, worker in workers.items()}

        for name, worker in workers.items():
            row = failures[name] or worker.receive(time.monotonic() + settings.timeout, "time")
            yield {"suite": settings.suite, "case": name} | (row or {})
    finally:
        for worker in workers.values():
            worker.end()


def run_suite(settings: Settings, names: Sequence[str]) -> Iterator[Row]:
    """Cases that ran out of memory beside others run again, in batches of half the size."""
    size = math.ceil(len(names) / math.ceil(len(names) / settings.jobs))
    crowded_out = []

    for start in range(0, len(names), size):
        for row in run_batch(settings, names[start : start + size]):
            reasons = " ".join(row["failed"].values()).lower().replace("_", " ")
            if size > 1 and any(words in reasons for words in OUT_OF_MEMORY):
                crowded_out.append(row["case"])
            else:
                yield row

    if crowded_out:
        yield from run_suite(replace(settings, jobs=size // 2), crowded_out)
