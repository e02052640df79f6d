"""Raises PyTorch's errors for bad indices and zero divisors, which a dotrt program ignores."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from ..errors import Error
from .transforms import transformed_nodes


class BadIndexError(Error, IndexError, RuntimeError):
    """PyTorch raises an IndexError from some operators, and a RuntimeError from others."""


class ZeroDivisorError(Error, ZeroDivisionError, RuntimeError):
    """PyTorch raises a RuntimeError whose message is "ZeroDivisionError"."""


class Check(NamedTuple):
    """A kind of check. A program has an extra result for each kind, which is false on failure."""

    error: type[Error]
    message: str

    def enforce(self, has_passed: Any) -> None:
        if has_passed.is_cuda:
            # A device-side assertion, as in PyTorch's kernels, needs no sync and can be captured.
            torch._assert_async(has_passed, self.message)
        elif not has_passed:
            raise self.error(self.message)


INDEX = Check(BadIndexError, "index out of range: an index is out of bounds for its dimension")
DIVISOR = Check(ZeroDivisorError, "ZeroDivisionError: an integer is divided by zero")


def _check_classes(input: Any, num_classes: int = -1) -> None:  # noqa: A002
    if num_classes != -1:
        is_class = (input >= 0) & (input < num_classes)
        torch._assert_async(is_class.all(), "one_hot: a class is out of range")


def check_one_hots(module: Any) -> None:
    """Adds one_hot's range check to Dynamo's graph, because in the ATen graph some versions leave
    only a comparison. As in eager PyTorch, nothing is checked under a torch.func transformation."""
    graph = module.graph
    unchecked = transformed_nodes(graph)

    for node in graph.find_nodes(op="call_function", target=torch.nn.functional.one_hot):
        if node not in unchecked:
            with graph.inserting_before(node):
                graph.call_function(_check_classes, node.args, node.kwargs)
