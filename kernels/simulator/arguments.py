"""Running a kernel on NumPy arrays."""

import dataclasses
import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import tensor_map
from .counters import Counters
from .kernel import Dimensions, Kernel, Span
from .memory import Memory
from .program import Parameter


@dataclasses.dataclass(frozen=True, eq=False)
class Pointer:
    """A pointer `offset` bytes into a contiguous array, whose start counts as fully aligned."""

    array: NDArray[Any]
    offset: int = 0


@dataclasses.dataclass(frozen=True, eq=False)
class TensorMap:
    """A TMA descriptor of a whole C-contiguous array. `box` is in NumPy's order, and `swizzle` in bytes."""

    array: NDArray[Any]
    box: Sequence[int]
    swizzle: int = 0


Argument = NDArray[Any] | np.generic | Pointer | TensorMap


def run(
    ptx: str,
    grid: int | Sequence[int],
    block: int | Sequence[int],
    args: Sequence[Argument],
    *,
    name: str | None = None,
    shared_mem: int = 0,
    reverse: bool = False,
) -> Counters:
    """Run a kernel on the CPU, writing to its arrays in place. Raises `Fault` if it misbehaves.

    args: one per parameter: an array, a `Pointer`, a `TensorMap`, or a NumPy scalar of the parameter's size.
    name: the entry to run, if the PTX has several.
    shared_mem: bytes of dynamic shared memory.
    reverse: run blocks, warps and lanes last to first. A correct kernel works in both orders.
    """
    if not isinstance(ptx, str):
        raise TypeError(f"`ptx` must be the text of a PTX module, but got {type(ptx).__name__}.")
    kernel = _load(ptx, name)
    kernel.check_count(len(args))
    memory = Memory()
    spans: list[Span] = []
    parameters = []
    for position, (argument, parameter) in enumerate(zip(args, kernel.parameters)):
        where = f"Argument {position} of {kernel.name}"
        _check_type(where, argument, parameter)
        parameters.append(_pack(where, argument, memory, spans))
    grid, block = _dimensions("grid", grid), _dimensions("block", block)
    return kernel.launch(memory, grid, block, parameters, shared_mem=shared_mem, spans=spans, reverse=reverse)


@functools.lru_cache(maxsize=64)
def _load_once(ptx: str, name: str | None) -> Kernel:
    return Kernel(ptx, name)


def _load(ptx: str, name: str | None) -> Kernel:
    kernel = _load_once(ptx, name)
    return Kernel(ptx, name) if kernel.has_state else kernel  # each run starts with fresh __device__ variables


def _dimensions(what: str, size: Any) -> Dimensions:
    try:
        sides = [operator.index(side) for side in (size if np.ndim(size) else [size])]
    except TypeError:
        raise TypeError(f"`{what}` must be an int or a tuple of ints, but got {size!r}.") from None
    if not 1 <= len(sides) <= 3:
        raise ValueError(f"`{what}` must have 1 to 3 dimensions, but got {size!r}.")
    x, y, z, *_ = *sides, 1, 1
    return x, y, z


def _check_type(where: str, argument: object, parameter: Parameter) -> None:
    if not isinstance(argument, np.ndarray | np.generic | Pointer | TensorMap):
        raise TypeError(
            f"{where} must be an array, a Pointer, a TensorMap or a NumPy scalar, but got {type(argument).__name__}. "
            "Give a number its width, as in np.int32(3)."
        )
    # Bit types (.b32) and 16-bit types say nothing about what the source declared.
    is_float = isinstance(argument, np.floating)
    if parameter.type in (("u32", "s32", "u64", "s64") if is_float else ("f32", "f64")):
        raise TypeError(f"{where} is declared .{parameter.type}, but got {type(argument).__name__}.")


def _pack(where: str, argument: Argument, memory: Memory, spans: list[Span]) -> bytes:
    if isinstance(argument, np.generic):
        return argument.tobytes()
    if isinstance(argument, np.ndarray):
        argument = Pointer(argument)
    array = argument.array
    if not isinstance(array, np.ndarray) or array.dtype.hasobject or not array.dtype.isnative:
        raise TypeError(f"{where} must refer to a NumPy array of plain data in this machine's byte order.")
    if not (array.flags.c_contiguous or (array.flags.f_contiguous and isinstance(argument, Pointer))):
        raise ValueError(
            f"{where} must be contiguous, but has shape {array.shape} and strides {array.strides}. "
            "Pass np.ascontiguousarray of it, or a Pointer into the array it is a view of."
        )
    address = memory.attach(np.asarray(array).ravel("K").view(np.uint8))
    spans.append((address, array.nbytes, array.flags.writeable))
    if isinstance(argument, Pointer):
        return ((address + operator.index(argument.offset)) % 2**64).to_bytes(8, "little")
    dims = array.shape[::-1]
    strides = [array.itemsize * int(count) for count in np.cumprod(dims[:-1])]
    return tensor_map.encode(address, array.itemsize, dims, strides, argument.box[::-1], argument.swizzle)
