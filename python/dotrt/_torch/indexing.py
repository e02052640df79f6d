"""Translates the ATen operators that index, sort or scan. See operators.py."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from ..errors import UnsupportedError
from .checks import INDEX
from .operators import TRANSLATIONS, Tensor, extremes, from_start, translates
from .symbols import Shape, Size, Symbolic
from .writer import Number, Operand, Permutation, RunningSum, Value, Writer, is_integer

Indices = dict[int, Value]  # an array of indices for each of some dimensions

DROPPED = -1  # a scatter skips an index that is out of range

# Comparing every index with every place is one kernel, whereas a scatter takes several.
MOST_COMPARED_PAIRS = 1 << 22
MOST_COMPARED_PLACES = 256  # where the number of indices varies

# ---- Indices ----


def _dimension(x: Value, dim: int) -> int:
    if x.rank == 0:
        raise UnsupportedError("it has a scalar operand")
    return dim % x.rank


def _checked(w: Writer, index: Value, size: Size) -> Value:
    spare = None if index.limit is None else size - index.limit
    if isinstance(spare, int) and spare >= 0:
        return index

    # As an unsigned number, a negative index is too large as well.
    w.require(INDEX, w.compare("LT", w.convert(index, torch.uint64), size))
    return index


def _wrapped(w: Writer, index: Value, size: Size) -> Value:
    if index.limit is not None:
        return index
    return w.select(w.compare("LT", index, 0), w.map("add", index, size), index)


def _subscripts(w: Writer, x: Value, given: Sequence[Value | None]) -> tuple[Indices, int]:
    """Reads the subscripts of `x[i, :, j]`. Also returns the dimension of the result at which
    their broadcast shape starts."""
    arrays = {d: index for d, index in enumerate(given) if index is not None}
    if any(index.dtype in (torch.bool, torch.uint8) for index in arrays.values()):
        raise UnsupportedError("it indexes by a mask")

    are_adjacent = max(arrays) - min(arrays) == len(arrays) - 1
    indices = {d: _wrapped(w, index, x.shape[d]) for d, index in arrays.items()}
    return indices, min(arrays) if are_adjacent else 0


def _common_shape(indices: Indices) -> Shape:
    rank = max(index.rank for index in indices.values())
    shapes = [(1,) * (rank - index.rank) + index.shape for index in indices.values()]
    return tuple(next((x for x in sizes if x != 1), 1) for sizes in zip(*shapes, strict=True))


def _selection(w: Writer, x: Value, indices: Indices, first: int) -> tuple[Value, Shape, list[int]]:
    """Returns the checked index vectors, the shape of what they select from x, and the dimensions
    of that shape that come from x. The indices' own dimensions start at `first`."""
    common = _common_shape(indices)
    checked = [_checked(w, index, x.shape[d]) for d, index in indices.items()]
    columns = [w.reshape(w.cast(index, torch.int64, common), (*common, 1)) for index in checked]

    vectors = columns[0]
    if len(columns) > 1:
        shape = (*common, len(columns))
        vectors = w.emit("concatenate", columns, torch.int64, shape, dimensions=[len(common)])

    whole = [size for d, size in enumerate(x.shape) if d not in indices]
    windows = [d if d < first else d + len(common) for d in range(len(whole))]
    return vectors, (*whole[:first], *common, *whole[first:]), windows


def _corner(w: Writer, x: Value, shape: Shape, dims: Sequence[int]) -> Value:
    for d in dims:
        x = w.slice(x, d, 0, shape[d])
    return x


def _other_dimensions(x: Value, dim: int) -> list[int]:
    return [d for d in range(x.rank) if d != dim]


# ---- Gathers ----


class Lookup(NamedTuple):
    """The origin of `table[rows]`, for a vector of rows."""

    table: Value
    rows: Value


def gather(w: Writer, x: Value, indices: Indices, first: int) -> Value:
    vectors, shape, windows = _selection(w, x, indices, first)
    gathered = w.emit(
        "gather",
        [x, vectors],
        x.dtype,
        shape,
        offset_dims=windows,
        collapsed_slice_dims=list(indices),
        start_index_map=list(indices),
        index_vector_dim=vectors.rank - 1,
        slice_sizes=[1 if d in indices else size for d, size in enumerate(x.shape)],
    )
    is_lookup = list(indices) == [0] and indices[0].rank == 1
    return replace(gathered, origin=Lookup(x, indices[0])) if is_lookup else gathered


@translates("embedding")
def _embedding(w: Writer, out: Tensor, table: Value, rows: Value, *_: Any, **__: Any) -> Value:
    return gather(w, table, {0: rows}, 0)


@translates("index_select")
def _index_select(w: Writer, out: Tensor, x: Value, dim: int, index: Value) -> Value:
    dim = _dimension(x, dim)
    return gather(w, x, {dim: index}, dim)


@translates("index.Tensor")
def _index(w: Writer, out: Tensor, x: Value, given: Sequence[Value | None]) -> Value:
    return gather(w, x, *_subscripts(w, x, given))


def _gather_along(w: Writer, x: Value, dim: int, index: Value) -> Value:
    others = _other_dimensions(x, dim)
    return w.emit(
        "gather",
        [_corner(w, x, index.shape, others), index],
        x.dtype,
        index.shape,
        collapsed_slice_dims=[dim],
        start_index_map=[dim],
        operand_batching_dims=others,
        start_indices_batching_dims=others,
        index_vector_dim=x.rank,
        slice_sizes=[1] * x.rank,
    )


@translates("gather")
def _take_along(w: Writer, out: Tensor, x: Value, dim: int, index: Value, **_: Any) -> Value:
    dim = _dimension(x if x.rank == 0 else index, dim)
    return _gather_along(w, x, dim, _checked(w, index, x.shape[dim]))


# ---- Scatters ----

_COMBINERS = {"sum": "add", "prod": "multiply", "amax": "maximum", "amin": "minimum"}
_BOOLEAN = {"add": "or", "multiply": "and", "maximum": "or", "minimum": "and"}


class _Scatter(NamedTuple):
    x: Value
    vectors: Value  # of indices, along the last dimension
    updates: Value
    keys: dict[str, Any]

    def emit(self, w: Writer) -> Value:
        x = self.x
        return replace(w.emit("scatter", self[:3], x.dtype, x.shape, **self.keys), origin=self)


def _scatter(
    w: Writer, x: Value, vectors: Value, updates: Value, combiner: str, **keys: Any
) -> Value:
    if has_passed := w.guard():
        is_allowed = w.broadcast(has_passed, vectors.shape)
        vectors = w.select(is_allowed, vectors, w.cast(DROPPED, vectors.dtype, vectors.shape))

    if x.dtype == torch.bool:
        combiner = _BOOLEAN.get(combiner, combiner)
    keys |= {"to_apply": combiner, "index_vector_dim": vectors.rank - 1}
    return _Scatter(x, vectors, updates, keys).emit(w)


def _is_uniform(updates: Operand, combiner: str) -> bool:
    """The order in which one number is assigned does not matter, so no sort needs to fix it."""
    return combiner == "assign" and (not isinstance(updates, Value) or updates.rank == 0)


def _matches(w: Writer, indices: Value, count: Size) -> Value | None:
    """Compares each place below `count`, as a row, with a vector of indices, unless the pairs are
    too many."""
    length = indices.elements
    most = MOST_COMPARED_PLACES if isinstance(length, Symbolic) else MOST_COMPARED_PAIRS // length
    if isinstance(count, Symbolic) or count > most:
        return None

    places = w.emit("iota", [], indices.dtype, (count, length), iota_dimension=0)
    return w.compare("EQ", places, indices)


def _invert(w: Writer, order: Value) -> Value:
    if matches := _matches(w, order, order.elements):
        sources = w.emit("iota", [], torch.int32, matches.shape, iota_dimension=1)
        return w.reduce("add", w.map("multiply", sources, matches), [1], 0)

    places = w.emit("iota", [], torch.int32, order.shape, iota_dimension=0)
    keys = {
        "inserted_window_dims": [0],
        "scatter_dims_to_operand_dims": [0],
        "unique_indices": True,
    }
    return _scatter(w, places, w.reshape(order, (*order.shape, 1)), places, "assign", **keys)


def inverse(w: Writer, order: Value) -> Value:
    """Undoing a sort replaces every slice. As a gather, that can fuse into its reader."""
    return replace(_invert(w, order), limit=order.limit, origin=None)


def _put(
    w: Writer, x: Value, indices: Indices, first: int, updates: Operand, combiner: str
) -> Value:
    (dim, index), *others = indices.items()
    is_permutation = not others and index.origin == Permutation() and index.shape == (x.shape[dim],)
    if (
        is_permutation
        and combiner == "assign"
        and isinstance(updates, Value)
        and (updates.shape, updates.dtype) == (x.shape, x.dtype)
    ):
        return gather(w, updates, {dim: inverse(w, index)}, dim)

    vectors, shape, windows = _selection(w, x, indices, first)
    if isinstance(updates, Value):
        while updates.rank > len(shape) and updates.shape[0] == 1:
            updates = w.reshape(updates, updates.shape[1:])
        if updates.rank > 0 and updates.dtype != x.dtype:
            raise UnsupportedError("its source has another type than its destination")

    return _scatter(
        w,
        x,
        vectors,
        w.cast(updates, x.dtype, shape),
        combiner,
        update_window_dims=windows,
        inserted_window_dims=list(indices),
        scatter_dims_to_operand_dims=list(indices),
        unique_indices=_is_uniform(updates, combiner),
    )


@translates("index_put.default")
def _index_put(
    w: Writer,
    out: Tensor,
    x: Value,
    given: Sequence[Value | None],
    updates: Value,
    accumulate: bool = False,
) -> Value:
    return _put(w, x, *_subscripts(w, x, given), updates, "add" if accumulate else "assign")


def _put_slices(
    combiner: str,
    w: Writer,
    out: Tensor,
    x: Value,
    dim: int,
    index: Value,
    source: Value,
    alpha: Number = 1,
) -> Value:
    dim = _dimension(x, dim)
    if source.shape != (*x.shape[:dim], index.elements, *x.shape[dim + 1 :]):
        raise UnsupportedError("its source has another shape than the slices that it updates")

    scaled = source if alpha == 1 else w.map("multiply", source, alpha)
    return _put(w, x, {dim: w.reshape(index, [index.elements])}, dim, scaled, combiner)


translates("index_copy.default")(functools.partial(_put_slices, "assign"))
translates("index_add.default")(functools.partial(_put_slices, "add"))


@translates("index_fill.int_Scalar", "index_fill.int_Tensor")
def _index_fill(w: Writer, out: Tensor, x: Value, dim: int, index: Value, fill: Operand) -> Value:
    dim = _dimension(x, dim)
    return _put(w, x, {dim: _wrapped(w, index, x.shape[dim])}, dim, fill, "assign")


@translates("scatter.src", "scatter.value", "scatter.reduce", "scatter.value_reduce")
def _put_along(
    w: Writer,
    out: Tensor,
    x: Value,
    dim: int,
    index: Value,
    source: Operand,
    reduce: str = "assign",
) -> Value:
    dim = _dimension(x if x.rank == 0 else index, dim)
    if isinstance(source, Value):
        updates = _corner(w, source, index.shape, range(source.rank))
    else:
        updates = w.cast(source, x.dtype, index.shape)

    # A batching dimension must be as long as the operand's, so a shorter one is indexed by an iota.
    batches = [d for d in _other_dimensions(x, dim) if index.shape[d] == x.shape[d]]
    indexed = [d for d in range(x.rank) if d not in batches]
    vectors = w.reshape(_checked(w, index, x.shape[dim]), (*index.shape, 1))

    if len(indexed) > 1:
        iota = functools.partial(w.emit, "iota", [], index.dtype, vectors.shape)
        columns = [vectors if d == dim else iota(iota_dimension=d) for d in indexed]
        shape = (*index.shape, len(columns))
        vectors = w.emit("concatenate", columns, index.dtype, shape, dimensions=[x.rank])

    return _scatter(
        w,
        x,
        vectors,
        updates,
        reduce,
        inserted_window_dims=indexed,
        scatter_dims_to_operand_dims=indexed,
        input_batching_dims=batches,
        scatter_indices_batching_dims=batches,
        unique_indices=_is_uniform(source, reduce),
    )


translates("scatter_add.default")(functools.partial(_put_along, reduce="add"))


@translates("scatter_reduce.two")
def _reduce_along(
    w: Writer,
    out: Tensor,
    x: Value,
    dim: int,
    index: Value,
    source: Value,
    reduce: str,
    include_self: bool = True,
) -> Value:
    if reduce not in _COMBINERS:
        raise UnsupportedError(f"it reduces by '{reduce}'")

    if not include_self:
        is_extreme = reduce in ("amax", "amin")
        identity = extremes(x.dtype)[reduce == "amin"] if is_extreme else int(reduce == "prod")
        x = _put_along(w, out, x, dim, index, identity)
    return _put_along(w, out, x, dim, index, source, _COMBINERS[reduce])


class _RowSums(NamedTuple):
    """The origin of rows that are added to zeros."""

    scatter: _Scatter


@translates("embedding_dense_backward.default")
def _embedding_gradient(
    w: Writer, out: Tensor, gradient: Value, rows: Value, count: Size, padding: Size, scales: bool
) -> Value:
    """The forward pass has checked the rows. decompositions.py deals with `scales`."""
    if padding != DROPPED:
        dropped = w.cast(DROPPED, rows.dtype, rows.shape)
        rows = w.select(w.compare("EQ", rows, padding), dropped, rows)

    sums = _scatter(
        w,
        w.cast(0, out.dtype, out.shape),
        w.reshape(rows, (*rows.shape, 1)),
        w.reshape(gradient, (*rows.shape, out.shape[1])),
        "add",
        update_window_dims=[rows.rank],
        inserted_window_dims=[0],
        scatter_dims_to_operand_dims=[0],
    )
    return replace(sums, origin=_RowSums(sums.origin))


_plain_sum = TRANSLATIONS["aten::add"]


@translates("add.Tensor")
def _sum_with_rows(
    w: Writer, out: Tensor, x: Operand, y: Operand, alpha: Number = 1
) -> Value | tuple[Value, ...]:
    """A tied embedding's gradient adds a few rows to the output layer's gradient. Scattering them
    there spares a table of zeros and a pass over both tables."""
    for sums, base in ((y, x), (x, y)) if alpha == 1 else ():
        if (
            isinstance(sums, Value)
            and isinstance(sums.origin, _RowSums)
            and isinstance(base, Value)
            and (base.dtype, base.shape) == (sums.dtype, sums.shape)
        ):
            return sums.origin.scatter._replace(x=base).emit(w)
    return _plain_sum(w, out, x, y, alpha)


def count_each(w: Writer, indices: Value, count: Size) -> Value:
    """Returns how often a vector holds each index below `count`. Other indices are ignored."""
    if matches := _matches(w, indices, count):
        return w.reduce("add", w.convert(matches, torch.int32), [1], 0)

    zeros, ones = w.cast(0, torch.int64, [count]), w.cast(1, torch.int64, indices.shape)
    keys = {"inserted_window_dims": [0], "scatter_dims_to_operand_dims": [0]}
    return _scatter(w, zeros, w.reshape(indices, (*indices.shape, 1)), ones, "add", **keys)


@translates("histc.default")
def _histogram(
    w: Writer, out: Tensor, x: Value, bins: Size = 100, low: Number = 0, high: Number = 0
) -> Value:
    """The arithmetic is that of PyTorch's kernels, so a value on an edge gets the same bin."""
    if not (isinstance(low, int | float) and isinstance(high, int | float)):
        raise UnsupportedError("its range changes")
    if not -math.inf < low < high < math.inf:
        raise UnsupportedError("its range comes from the data, or is not valid")
    if x.dtype not in (torch.float32, torch.float64, torch.int32, torch.int64):
        raise UnsupportedError("PyTorch's kernels differ in how they count narrow types")
    if is_integer(x.dtype) and (w.device.type == "cpu" or low % 1 or high % 1):
        raise UnsupportedError("PyTorch counts integers only on a GPU, and between integers")

    x = w.convert(w.reshape(x, [x.elements]), torch.int64 if is_integer(x.dtype) else x.dtype)
    width = w.map("subtract", w.cast(high, x.dtype, ()), low)
    place = w.map("divide", w.map("multiply", w.map("subtract", x, low), bins), width)
    index = w.map("minimum", w.emit("convert", [place], torch.int32, x.shape), bins - 1)

    is_inside = w.map("and", w.compare("GE", x, low), w.compare("LE", x, high))
    return count_each(w, w.select(is_inside, index, w.cast(DROPPED, index.dtype, x.shape)), bins)


# ---- Lines, such as x[:, 2] ----


class _Line(NamedTuple):
    x: Value
    dim: int
    position: Size


def _line(w: Writer, x: Value, dim: int, index: Size) -> _Line:
    return _Line(x, dim % x.rank, from_start(w, index, x.shape[dim]))


@translates("select.int")
def _select(w: Writer, out: Tensor, x: Value, dim: int, index: Size) -> Value:
    line = _line(w, x, dim, index)
    return replace(w.reshape(w.slice(*line, 1), out.shape), origin=line)


def _scatter_to_whole(w: Writer, scatter: _Scatter, line: _Line) -> Value:
    """Turns a scatter to a line into one to the line's array, which can then be updated in place.
    One layer of a stacked cache is such a line."""
    keys, (*common, count) = dict(scatter.keys), scatter.vectors.shape
    for key in ("inserted_window_dims", "scatter_dims_to_operand_dims", "input_batching_dims"):
        keys[key] = [d + (d >= line.dim) for d in keys.get(key, [])]
    keys["inserted_window_dims"] = sorted([*keys["inserted_window_dims"], line.dim])
    keys["scatter_dims_to_operand_dims"].append(line.dim)

    position = w.cast(line.position, torch.int64, (*common, 1))
    columns, shape = [w.convert(scatter.vectors, torch.int64), position], (*common, count + 1)
    vectors = w.emit("concatenate", columns, torch.int64, shape, dimensions=[len(common)])
    return _Scatter(line.x, vectors, scatter.updates, keys).emit(w)


@translates("select_scatter")
def _replace_line(w: Writer, out: Tensor, x: Value, update: Value, dim: int, index: Size) -> Value:
    line = _line(w, x, dim, index)
    if isinstance(update.origin, _Scatter) and update.origin.x.origin == line:
        return _scatter_to_whole(w, update.origin, line)

    # A select fuses with its neighbours, whereas a dynamic-update-slice would not.
    along = [size if d == line.dim else 1 for d, size in enumerate(x.shape)]
    places = w.emit("iota", [], torch.int64, along, iota_dimension=line.dim)
    is_replaced = w.broadcast(w.compare("EQ", places, line.position), x.shape)

    across = [1 if d == line.dim else size for d, size in enumerate(x.shape)]
    return w.select(is_replaced, w.cast(w.reshape(update, across), x.dtype, x.shape), x)


# ---- Sorts and scans ----


def _sorted(w: Writer, x: Value, dim: int, descending: bool, count: Size) -> tuple[Value, Value]:
    """Returns the first `count` values and their positions."""
    keys = x
    if x.dtype.is_floating_point:
        # dotrt's order tells the signs of NaNs and of zeros apart, and PyTorch's does not.
        keys = w.select(w.compare("EQ", x, 0), w.cast(0, x.dtype, x.shape), x)
        keys = w.select(w.compare("NE", x, x), w.cast(math.nan, x.dtype, x.shape), keys)

    k = 0 if isinstance(count, Symbolic) else count
    shape = (*x.shape[:dim], k or x.shape[dim], *x.shape[dim + 1 :])
    order = w.emit(
        "argsort", [keys], torch.int32, shape, dimensions=[dim], descending=descending, k=k
    )

    order = replace(w.slice(order, dim, 0, count), limit=x.shape[dim])
    return _gather_along(w, x, dim, order), order


@translates("sort.default", "sort.stable")
def _sort(
    w: Writer, out: Tensor, x: Value, dim: int = -1, descending: bool = False, **_: Any
) -> tuple[Value, Value]:
    dim = _dimension(x, dim)
    values, order = _sorted(w, x, dim, descending, x.shape[dim])
    return values, replace(order, origin=Permutation()) if x.rank == 1 else order


@translates("topk.default")
def _top(
    w: Writer, out: Tensor, x: Value, k: Size, dim: int = -1, largest: bool = True, *_: Any
) -> tuple[Value, Value]:
    return _sorted(w, x, _dimension(x, dim), largest, k)


def _cumulative(reducer: str, w: Writer, out: Tensor, x: Value, dim: int, **_: Any) -> Value:
    x = w.convert(x, out.dtype)
    if x.rank == 0:
        return x

    scan = w.emit("cumulative", [x], x.dtype, x.shape, dimensions=[dim % x.rank], to_apply=reducer)
    is_counted = reducer == "add" and x.rank == 1 and is_integer(x.dtype) and x.dtype.itemsize >= 4
    return replace(scan, origin=RunningSum(x)) if is_counted else scan


translates("cumsum.default")(functools.partial(_cumulative, "add"))
translates("cumprod.default")(functools.partial(_cumulative, "multiply"))
