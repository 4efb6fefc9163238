"""Batches of arrays that are in memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...kernels.dtypes import Array
from ...kernels.operand import ceil_div
from ...runtime import nest
from ...runtime.convert import to_array
from ...runtime.dtypes import DType
from ...runtime.errors import InvalidArgumentError, ShapeError
from ...runtime.tensor import Value
from .. import seeds
from ..arguments import positive_int


def as_arrays(data: Any, who: str = "A layer's input") -> Any:
    """Each data frame, and each nested list of plain numbers, as one array. Tensors and None stay as they are."""
    if isinstance(data, dict):
        return {key: as_arrays(value, who) for key, value in data.items()}
    if isinstance(data, list | tuple) and not _holds_plain_values(data):
        items = [as_arrays(item, who) for item in data]
        return type(data)(*items) if hasattr(data, "_fields") else type(data)(items)
    is_data = isinstance(data, list | tuple | range) or (hasattr(data, "__array__") and not isinstance(data, Value))
    return to_array(data, None, who) if is_data else data


def _holds_plain_values(items: Any) -> bool:
    while isinstance(items, list | tuple) and items:
        items = items[0]
    return isinstance(items, int | float | str | np.generic | list)


class ArrayBatches:
    """The rows of x, y and their weights, in batches. The last batch may be short."""

    def __init__(self, who: str, parts: tuple[Any, ...], batch_size: int | None, floatx: DType) -> None:
        self._structure = tuple(as_arrays(part, f"{who}: `{name}`") for name, part in zip(_NAMES, parts))
        named = [(name, leaf) for name, part in zip(_NAMES, self._structure) for leaf in nest.flatten(part)]
        for name, leaf in named:
            if not (isinstance(leaf, np.ndarray | Value) and leaf.ndim) and (leaf is not None or name == "x"):
                found = "a scalar" if np.isscalar(leaf) or isinstance(leaf, np.ndarray | Value) else type(leaf).__name__
                raise InvalidArgumentError(
                    f"{who}: `{name}` must be an array with a row for each sample, or a list or dict of such arrays, "
                    f"but got {found}."
                )
        lengths = [(name, len(leaf)) for name, leaf in named if leaf is not None]
        if len({length for _, length in lengths}) != 1:
            listed = ", ".join(f"`{name}` has {length}" for name, length in lengths[:6])
            raise ShapeError(f"{who}: every array must have the same number of samples, but {listed}.")
        self._columns = [None if leaf is None else np.asarray(leaf) for _, leaf in named]
        self._floatx = floatx
        self.rows = range(lengths[0][1])
        self.batch_size = positive_int(who, "batch_size", 32 if batch_size is None else batch_size)

    def __len__(self) -> int:
        return ceil_div(len(self.rows), self.batch_size)

    def batches(self, shuffle: bool = False) -> Iterator[tuple[Any, ...]]:
        order = np.random.default_rng(seeds.or_fresh(None)).permutation(len(self.rows)) if shuffle else None
        for first in range(0, len(self.rows), self.batch_size):
            part = self.rows[first : first + self.batch_size]
            rows = slice(part.start, part.stop) if order is None else order[first : first + len(part)] + self.rows.start
            yield self.take(rows)

    def take(self, rows: slice | Array) -> tuple[Any, ...]:
        """(x,), (x, y) or (x, y, sample_weight), as a model's steps get them."""
        columns = [None if column is None else self._narrowed(column[rows]) for column in self._columns]
        batch: tuple[Any, ...] = nest.pack_sequence_as(self._structure, columns)
        while batch[-1] is None:
            batch = batch[:-1]
        return batch

    def _narrowed(self, array: Array) -> Array:
        return array.astype(self._floatx.numpy, copy=False) if array.dtype == np.float64 else array


_NAMES = ("x", "y", "sample_weight")
