"""The CPU twins of the indexing kernels."""

import numpy as np

from ..dtypes import Array, widen


class CheckFailed(Exception):
    """Its arguments are what a GPU leaves in the flag: the check's site and the offending value."""


def check_indices(indices: Array, *, out: tuple[()], low: int, limit: int, site: int) -> None:
    values = widen(indices)
    good = (values >= low) & (values < limit)
    if values.dtype.kind == "f":
        good &= values == np.floor(values)
    if not good.all():
        raise CheckFailed(site, values[~good].flat[0].item())


def gather(table: Array, indices: Array, *, out: Array) -> None:
    inside = (indices >= 0) & (indices < table.shape[1])
    if inside.all():
        np.take(table, indices, axis=1, out=out, mode="clip")
    else:
        out[...] = 0
        out[:, inside] = table[:, indices[inside]]


def scatter_add(updates: Array, indices: Array, *, out: Array) -> None:
    inside = (indices >= 0) & (indices < out.shape[1])
    total = widen(np.zeros_like(out))
    np.add.at(total.swapaxes(0, 1), indices[inside], widen(updates[:, inside]).swapaxes(0, 1))
    out[...] = total
