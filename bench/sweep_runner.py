"""Runs dotrt for sweep.py, and turns a refusal, a crash or a hang into one program's failure.

A setting is "off" or "on", for the generated kernels, or "tuned", which has them on.
"""

import json
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from common import WARM_UP, solver_words, timed_rows
from timing import Row

GENERATED_KINDS = ("product", "group", "chain", "attention")  # of thunk, as explain names them
CHECK_PATIENCE = 5  # in timeouts: the reference evaluator is slow, and shares the host


def wait_for(process: subprocess.Popen[bytes], output: Path, patience: float) -> bool:
    """False if the process had to be ended, because its output stood still for that long."""
    size, deadline = 0, time.monotonic() + patience

    while process.poll() is None:
        if output.stat().st_size > size:
            size, deadline = output.stat().st_size, time.monotonic() + patience
        if time.monotonic() > deadline:
            process.kill()
            return False
        time.sleep(0.01)
    return True


def run_watched(command: Sequence[str | Path], patience: float) -> tuple[str, str | None]:
    """The output, and the first thing that went wrong, if anything did."""
    with tempfile.TemporaryDirectory() as folder:
        output, errors = Path(folder) / "output", Path(folder) / "errors"
        with (
            output.open("w") as stdout,
            errors.open("w") as stderr,
            subprocess.Popen(command, stdout=stdout, stderr=stderr) as process,
        ):
            has_ended = wait_for(process, output, patience)

        text = output.read_text(errors="replace")
        messages = errors.read_text(errors="replace").strip().splitlines()

    if process.returncode == 0:
        return text, None
    if complaints := [line for line in messages if line.startswith("dotrt: ")]:
        return text, complaints[0]
    if not has_ended:
        return text, f"no answer in {patience:g} s"

    status = process.returncode
    ending = f"exit status {status}" if status > 0 else signal.strsignal(-status) or "a signal"
    return text, ": ".join([ending, *messages[-1:]])


def solver_label(thunk: Row) -> str:
    return f"{thunk['solver']}{' group' if thunk['kind'] == 'group' else ''}"


@dataclass(frozen=True)
class Runner:
    command: Path
    device: str
    programs: Path
    cache: Path
    timeout: float
    tune_seconds: float | None

    def path(self, name: str) -> Path:
        return self.programs.absolute() / f"{name}.hlo"

    def run(self, setting: str, *words: str | Path, patience: int = 1) -> tuple[str, str | None]:
        options = ["--device", self.device, "--allow-tf32"]
        if self.device != "cpu":
            options += solver_words(generated=setting != "off")

        command = ["env", f"DOTRT_CACHE={self.cache}", self.command, *words, *options]
        return run_watched(command, patience * self.timeout + (self.tune_seconds or 0))

    def probe(self, only_plans: bool) -> Row:
        """A row that names the device."""
        if only_plans:
            return self.explain(WARM_UP, "off")

        output, error = self.run("off", "bench", "--json", WARM_UP)
        return timed_rows(output).get(WARM_UP.stem, {"error": error or "it printed no time"})

    def explain(self, path: Path, setting: str) -> Row:
        output, error = self.run(setting, "explain", "--json", path)
        if error:
            return {"error": f"explain: {error}"}

        plan = json.loads(output)
        return {
            "device": plan["target"],
            "solvers": Counter(map(solver_label, plan["thunks"])),
            "generated": any(thunk["kind"] in GENERATED_KINDS for thunk in plan["thunks"]),
            **{key: plan[key] for key in ("estimated_us", "launches", "flops", "temp_bytes")},
        }

    def estimate(self, name: str, setting: str) -> Row:
        return self.explain(self.path(name), setting)

    def bench(self, names: list[str], setting: str) -> dict[str, Row]:
        """One process takes all the programs. Only its first failure is believed, since a fault on
        the GPU spoils whatever follows it; another process takes the rest."""
        words = ["bench", "--json"]
        if setting == "tuned":
            words += [
                "--tune",
                *([f"--tune-seconds={self.tune_seconds}"] if self.tune_seconds else []),
            ]

        rows: dict[str, Row] = {}
        while left := [name for name in names if name not in rows]:
            print(f"timing {len(left)} from {left[0]}, {setting}", file=sys.stderr)
            output, error = self.run(setting, *words, *map(self.path, left))
            rows |= timed_rows(output)

            # A process that fails after its last row has failed in releasing that program.
            missing = [name for name in left if name not in rows]
            if missing or error:
                culprit = missing[0] if missing else left[-1]
                rows[culprit] = {"error": f"bench: {error or 'it printed no time'}"}
        return rows

    def check(self, name: str, setting: str) -> Row:
        """It sees the same inputs and the same plan as the timed run."""
        tuning = ["--use-tuning"] if setting == "tuned" else []
        words = ["run", "--check", *tuning]
        _, error = self.run(setting, *words, self.path(name), patience=CHECK_PATIENCE)
        if error:
            return {"error": f"check: {error}"}

        # Each process costs a second, so only the plan that is reported is explained.
        return self.estimate(name, setting) if setting == "on" else {}
