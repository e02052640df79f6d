"""The suites. Each is a table of functions that build a case on PyTorch's default device."""

import importlib
from collections.abc import Callable

from ..case import Case

Suite = dict[str, Callable[[], Case]]

# The module and the function that give each suite. A module is imported only when it is used, so
# that a report needs no framework.
SUITES = {
    "workloads": ("workloads", "main_suite"),
    "tccg": ("workloads", "tccg_suite"),
    "production": ("production", "suite"),
    "models": ("models", "suite"),
    "transformers": ("transformers_models", "suite"),
    "corners": ("corners", "suite"),
    "indexing": ("indexing", "suite"),
    "sweep": ("sweep", "suite"),
    "products": ("products", "suite"),
    "attention": ("attention", "suite"),
    "quantised": ("quantised", "suite"),
    "cpu": ("workloads", "cpu_suite"),
}
SEEDED_SUITES = ("sweep", "products", "attention", "quantised")

# The suites whose cases share processes, with the cases that a process holds at once on average.
# Such a case may change no setting of a framework.
CASES_PER_WORKER = {"products": 8, "indexing": 2, "attention": 3, "quantised": 2}


def load_suite(name: str, seed: int) -> Suite:
    module, function = SUITES[name]
    make = getattr(importlib.import_module(f".{module}", __name__), function)
    suite: Suite = make(seed) if name in SEEDED_SUITES else make()
    return suite
