"""Convolution and pooling of NHWC images."""

from typing import Any

from ...kernels import conv, pooling
from ...kernels.operand import ceil_div
from ...kernels.window import Pair, Window
from ..convert import convert, convert_alike
from ..dtypes import DTYPES
from ..errors import InvalidArgumentError, ShapeError
from ..settings import settings
from ..tensor import Spec, Tensor
from .layout import reshape
from .matmul import matmul
from .primitive import Primitive, as_ints, require_kind


def as_pair(op: str, name: str, value: Any) -> Pair:
    """From an int, a pair, or TensorFlow's [1, height, width, 1]."""
    numbers = as_ints(op, name, value)
    numbers = numbers[1:3] if len(numbers) == 4 and numbers[::3] == (1, 1) else numbers
    if len(numbers) not in (1, 2) or min(numbers) < 1:
        raise InvalidArgumentError(f"{op}: `{name}` must be one or two positive ints, but is {value!r}.")
    return numbers[0], numbers[-1]


def as_padding(op: str, padding: Any) -> str:
    if not isinstance(padding, str) or padding.lower() not in ("same", "valid"):
        raise InvalidArgumentError(f'{op}: `padding` must be "same" or "valid", but is {padding!r}.')
    return padding.lower()


def sliding_window(op: str, x: Tensor | Spec, size: Any, strides: Any, padding: Any, dilations: Any = 1) -> Window:
    require_kind(op, x.dtype, "f")
    if len(x.shape) != 4:
        raise ShapeError(f"{op}: expected images of shape (batch, height, width, channels), but got {x.shape}.")
    image, padding = (x.shape[1], x.shape[2]), as_padding(op, padding)
    size, strides, dilations = (
        as_pair(op, "size", size),
        as_pair(op, "strides", strides),
        as_pair(op, "dilations", dilations),
    )
    before, output = [], []
    for pixels, taps, stride, dilation in zip(image, size, strides, dilations):
        reach = (taps - 1) * dilation + 1
        if padding == "valid" and reach > pixels:
            raise ShapeError(
                f"{op}: a window that spans {reach} pixels does not fit images of shape {x.shape}. "
                'Use padding="same", a smaller window or larger images.'
            )
        output.append(ceil_div(pixels if padding == "same" else pixels - reach + 1, stride))
        before.append(max(0, (output[-1] - 1) * stride + reach - pixels) // 2)
    return Window(image, size, strides, dilations, (before[0], before[1]), (output[0], output[1]))


# The three passes are the partial derivatives of one trilinear form, so each one's gradients are the other two.
_conv = Primitive("conv", kernel=conv.forward)
_conv_input = Primitive("conv_input_gradient", kernel=conv.input_gradient)
_conv_filter = Primitive("conv_filter_gradient", kernel=conv.filter_gradient)
_conv.shape_rule(lambda x, w, window, tf32: Spec((x.shape[0], *window.output, w.shape[3]), x.dtype))
_conv_input.shape_rule(lambda y, w, window, tf32: Spec((y.shape[0], *window.image, w.shape[2]), y.dtype))
_conv_filter.shape_rule(lambda x, y, window, tf32: Spec((*window.size, x.shape[3], y.shape[3]), x.dtype))
_conv.gradient(lambda index, d, _, x, w, **how: _conv_filter(x, d, **how) if index else _conv_input(d, w, **how))
_conv_input.gradient(lambda index, d, _, y, w, **how: _conv_filter(d, y, **how) if index else _conv(d, w, **how))
_conv_filter.gradient(lambda index, d, _, x, y, **how: _conv(x, d, **how) if index else _conv_input(y, d, **how))


def conv2d(x: Any, filters: Any, strides: Any, padding: str, dilations: Any = 1, op: str = "conv2d") -> Tensor:
    x, filters = convert_alike(op, x, filters)
    if filters.ndim != 4 or (x.ndim == 4 and x.shape[3] != filters.shape[2]):
        raise ShapeError(
            f"{op}: images of shape {x.shape} need filters of shape (height, width, {x.shape[-1]}, outputs), "
            f"but got {filters.shape}."
        )
    window = sliding_window(op, x, filters.shape[:2], strides, padding, dilations)
    if window.size == window.strides == (1, 1):
        return matmul(x, reshape(filters, filters.shape[2:]))
    return _conv(x, filters, window=window, tf32=settings.tf32)


def _pooled(x: Spec, *taps: Spec, window: Window) -> Spec:
    return Spec((x.shape[0], *window.output, x.shape[3]), x.dtype)


_blend = Primitive("blend", kernel=pooling.blend)
_spread = Primitive("spread", kernel=pooling.spread)
_blend.shape_rule(_pooled)
_spread.shape_rule(lambda y, *taps, window: Spec((y.shape[0], *window.image, y.shape[3]), y.dtype))
_blend.gradient(lambda index, d, _, x, *taps, window: _spread(d, *taps, window=window))
_spread.gradient(lambda index, d, _, y, *taps, window: _blend(d, *taps, window=window))

_max_pool = Primitive("max_pool", kernel=pooling.max_pool)
_max_pool.gradient(lambda index, d, outputs, x, window: _spread(d[0], outputs[1], window=window))


@_max_pool.shape_rule
def _max_pool_shape(x: Spec, *, window: Window) -> tuple[Spec, Spec]:
    y = _pooled(x, window=window)
    return y, Spec(y.shape, DTYPES[pooling.tap_dtype(window)])


def max_pool2d(x: Any, size: Any, strides: Any, padding: str, op: str = "max_pool2d") -> Tensor:
    x = convert(x)
    return _max_pool(x, window=sliding_window(op, x, size, strides, padding))


def avg_pool2d(x: Any, size: Any, strides: Any, padding: str, op: str = "avg_pool2d") -> Tensor:
    """Padding does not count towards a mean."""
    x = convert(x)
    return _blend(x, window=sliding_window(op, x, size, strides, padding))
