"""Seeded inputs, and comparison with float64."""

import zlib

import numpy as np

import kernelflow as kf

# Relative to the largest expected value: a few roundings in the type, or for float32 a libdevice function's error.
TOLERANCE = {"float64": 1e-12, "float32": 4e-6, "float16": 2e-3, "bfloat16": 1.6e-2}


def _rng(*key):
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


def normal(*shape, scale=1.0, seed=0):
    return _rng(shape, seed).standard_normal(shape) * scale


def uniform(low, high, *shape, seed=0):
    return _rng(shape, seed).uniform(low, high, shape)


def integers(low, high, *shape, seed=0):
    return _rng(shape, seed).integers(low, high, shape).astype(np.int32)


def small_whole(*shape, seed=0):
    """Floats whose products and sums are exact in every type's arithmetic, TF32 included."""
    return integers(-3, 4, *shape, seed=seed).astype(np.float64)


def host(tensor):
    array = np.asarray(tensor)
    return array.astype(np.float64) if tensor.dtype.is_floating else array


def rounded(array, dtype):
    with np.errstate(over="ignore"):
        return np.asarray(array).astype(kf.as_dtype(dtype).numpy).astype(np.float64)


def assert_close(actual, expected, tolerance=None):
    """Each element within the tolerance of its own size, or of the typical size where a sum has cancelled."""
    expected = np.asarray(expected)
    assert actual.shape == expected.shape
    if not actual.dtype.is_floating:
        return np.testing.assert_array_equal(host(actual), expected)
    tolerance = TOLERANCE[actual.dtype] if tolerance is None else tolerance
    sizes = np.abs(expected[np.isfinite(expected)])
    typical = np.median(sizes[sizes > 0]) if sizes.any() else 0
    np.testing.assert_allclose(host(actual), rounded(expected, actual.dtype), tolerance, tolerance * typical)


def assert_exact(actual, expected):
    """Equal to the exact result, rounded once."""
    assert actual.shape == np.shape(expected)
    np.testing.assert_array_equal(host(actual), rounded(expected, actual.dtype))


def misaligned(array, dtype):
    """A contiguous tensor that starts one element past an aligned address."""
    flat = kf.constant(np.concatenate([[0], np.ravel(array)]).astype(kf.as_dtype(dtype).numpy))
    return kf.reshape(flat[1:], np.shape(array))


def windows(x, size, strides, padding, dilations=(1, 1), fill=0.0):
    """[batch, rows, columns, channels, tap rows, tap columns] of NHWC images, by TensorFlow's padding rule."""
    reach = [(taps - 1) * dilation + 1 for taps, dilation in zip(size, dilations)]
    extra = [
        max(0, (-(-n // s) - 1) * s + r - n) * (padding == "same") for n, s, r in zip(x.shape[1:3], strides, reach)
    ]
    x = np.pad(x, [(0, 0), *((e // 2, e - e // 2) for e in extra), (0, 0)], constant_values=fill)
    views = np.lib.stride_tricks.sliding_window_view(x, reach, (1, 2))
    return views[:, :: strides[0], :: strides[1], :, :: dilations[0], :: dilations[1]]


def convolve(x, w, strides, padding, dilations=(1, 1)):
    return np.einsum("npqcrs,rsck->npqk", windows(x, w.shape[:2], strides, padding, dilations), w, optimize=True)
