"""Running one primitive at once. Its plan depends only on its inputs' layouts, so it is made once for each."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ...kernels import elementwise
from ...kernels.operand import ALIGNMENT, Buffer, Operand, Shape
from ...kernels.plan import Plan
from ...kernels.target import Target
from ..devices import current_device
from ..devices.device import Allocation, Device, Region
from ..dtypes import DType
from ..tensor import EagerTensor, Spec, Storage, Tensor
from .executable import Executable

if TYPE_CHECKING:
    from ..primitives.primitive import Primitive

_Layout = tuple[DType, Shape, Shape, int]  # the last is the offset from the nearest aligned address below
_Lowering = Callable[..., Sequence[Operand]]


class _Planned(NamedTuple):
    executable: Executable
    inputs: list[Operand]
    outputs: Sequence[Operand]
    fresh: list[Buffer]  # of the outputs that are not views of an input


def as_eager(tensor: Tensor) -> EagerTensor:
    if not isinstance(tensor, EagerTensor):
        raise TypeError(f"{tensor!r} belongs to a trace that has ended. Return it from the function to use its value.")
    return tensor


def execute(primitive: "Primitive", inputs: Sequence[Tensor], attributes: Mapping[str, Any]) -> tuple[Tensor, ...]:
    device = current_device()
    return _run(primitive.lower, [as_eager(x).on(device) for x in inputs], tuple(attributes.items()), device)


def duplicate(tensor: EagerTensor) -> EagerTensor:
    """A contiguous copy on the same device."""
    return _run(_lower_duplicate, [tensor], (), tensor.placement)[0]


def prepare_store(value: EagerTensor, home: Allocation) -> Callable[[], None]:
    """Plan and compile a variable's write, and return the call that makes it."""
    device = value.placement
    planned = _plan(_lower_store, device.target, (_layout(value),), ())
    device.prepare(planned.executable)
    regions = _regions(planned, [value]) | {planned.outputs[0].buffer: Region(home, 0)}
    return lambda: device.run(planned.executable, regions)


def _lower_duplicate(plan: Plan, x: Operand) -> list[Operand]:
    return [elementwise.duplicate(plan, x)]


def _lower_store(plan: Plan, x: Operand) -> list[Operand]:
    out = plan.empty(x.dtype, x.shape)
    elementwise.evaluate(plan, x, out=(out,), formula=elementwise.Formula.cast(x.dtype, x.dtype), commits=True)
    return [out]


def _layout(x: EagerTensor) -> _Layout:
    return x.dtype, tuple(x.shape), x.strides, x.offset % (ALIGNMENT // x.dtype.size)


@functools.lru_cache(maxsize=4096)
def _plan(
    lower: _Lowering, target: Target, layouts: tuple[_Layout, ...], attributes: tuple[tuple[str, Any], ...]
) -> _Planned:
    plan = Plan(target)
    inputs = [Operand(Buffer(0), *layout) for layout in layouts]
    outputs = lower(plan, *inputs, **dict(attributes))
    given = [x.buffer for x in inputs]
    fresh = [y.buffer for y in outputs if y.buffer not in given]
    return _Planned(Executable(plan, given + fresh), inputs, outputs, fresh)


def _regions(planned: _Planned, tensors: Sequence[EagerTensor]) -> dict[Buffer, Region]:
    return {
        operand.buffer: Region(x.storage.allocation, (x.offset - operand.offset) * x.dtype.size)
        for operand, x in zip(planned.inputs, tensors)
    }


def _run(
    lower: _Lowering, tensors: Sequence[EagerTensor], attributes: tuple[tuple[str, Any], ...], device: Device
) -> tuple[EagerTensor, ...]:
    planned = _plan(lower, device.target, tuple(map(_layout, tensors)), attributes)
    homes = {operand.buffer: (x.storage, x.offset - operand.offset) for operand, x in zip(planned.inputs, tensors)}
    with device.lock:
        regions = _regions(planned, tensors)
        for buffer in planned.fresh:
            regions[buffer] = Region(device.allocate(buffer.nbytes), 0)
            homes[buffer] = Storage(regions[buffer].allocation), 0
        if planned.executable.launches:
            device.run(planned.executable, regions)
    ticket = device.latest_ticket()
    return tuple(
        EagerTensor(Spec.of(y), device, storage, y.strides, base + y.offset, ticket)
        for y in planned.outputs
        for storage, base in [homes[y.buffer]]
    )
