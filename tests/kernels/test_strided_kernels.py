"""Seeded property tests: any view of any array gives what NumPy gives."""

import numpy as np
import pytest
from numerics import assert_close, assert_exact, integers, normal, small_whole

import kernelflow as kf
from kernelflow.kernels import launch
from kernelflow.kernels.operand import Operand
from kernelflow.runtime.execution import eager


def random_view(rng, shape):
    """Steps of either sign from any start, and then a transpose."""
    key = tuple(slice(int(rng.integers(0, 3)), None, int(rng.choice([1, 1, 1, 2]))) for _ in shape)
    flip = tuple(slice(None, None, int(rng.choice([1, 1, 1, -1]))) for _ in shape)
    order = tuple(rng.permutation(len(shape)))
    return lambda x, transpose: transpose(x[key][flip], order)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_elementwise_on_random_views(device, dtype):
    rng = np.random.default_rng(0)
    for _ in range(12):
        shape = tuple(rng.choice([3, 8, 10, 16], rng.integers(1, 4)))
        array, view = small_whole(*shape), random_view(rng, shape)
        expected = view(array, np.transpose)
        other = small_whole(*(side if rng.random() < 0.6 else 1 for side in expected.shape), seed=1)
        assert_exact(view(kf.constant(array, dtype), kf.transpose) - kf.constant(other, dtype), expected - other)


def test_reductions_on_random_views_and_axes(device):
    rng = np.random.default_rng(1)
    for _ in range(30):
        shape = tuple(rng.choice([3, 4, 12, 67], rng.integers(1, 4)))
        array, view = small_whole(*shape), random_view(rng, shape)
        axes = tuple(np.flatnonzero(rng.random(len(shape)) < 0.5).tolist())
        x = view(kf.constant(array, "float32"), kf.transpose)
        assert_exact(kf.reduce_sum(x, axes, keepdims=True), view(array, np.transpose).sum(axes, keepdims=True))


def test_a_reshape_is_a_view_exactly_when_numpy_can_make_one():
    rng = np.random.default_rng(2)
    for _ in range(300):
        shape = tuple(rng.choice([3, 4, 6, 8], rng.integers(1, 5)).tolist())
        whole = np.arange(np.prod(shape))
        array = random_view(rng, shape)(whole.reshape(shape), np.transpose)
        first = rng.choice([side for side in range(1, array.size + 1) if array.size % side == 0])
        wanted = (int(first), 1, array.size // int(first))
        strides = tuple(stride // 8 for stride in array.strides)
        view = Operand.dense("int64", shape)._replace(shape=array.shape, strides=strides, offset=array.flat[0])
        view = view.reshaped(wanted)
        assert (view is not None) == np.shares_memory(array.reshape(wanted), whole)
        if view:
            positions = view.offset + np.tensordot(view.strides, np.indices(wanted), 1)
            np.testing.assert_array_equal(positions, array.reshape(wanted))


def test_a_divisor_is_exact_below_two_to_the_31():
    rng = np.random.default_rng(3)
    for value in [1, 2, 3, 7, 2**16, 2**31 - 1, *(2 ** rng.uniform(0, 31, 200)).astype(int).tolist()]:
        _, multiplier, shift = map(int, launch.divisor(value))
        for n in [
            0,
            value - 1,
            value,
            2**31 - 1,
            (2**31 - 1) // value * value - 1,
            *rng.integers(0, 2**31, 20).tolist(),
        ]:
            assert ((n * multiplier >> 32) + n) % 2**32 >> shift == n // value


@pytest.fixture
def long_indices(monkeypatch):
    """Plans as they are from 2^31 elements on."""
    monkeypatch.setattr(launch, "LONG_FROM", 0)
    eager._plan.cache_clear()
    yield
    eager._plan.cache_clear()


def test_kernels_with_64_bit_indices(gpu, long_indices):
    x = normal(3, 6, 4, 8)
    tensor = kf.constant(x, "float32")
    assert_close(kf.transpose(tensor[::-1]) + kf.cast(kf.range(3), "float32"), x[::-1].T + np.arange(3))
    assert_close(kf.nn.max_pool2d(tensor, 2, 2, "VALID"), x.reshape(3, 3, 2, 2, 2, 8).max((2, 4)))


@pytest.mark.parametrize("count", [1, 63, 64, 65, 128, 1000, 2049])
def test_scatter_adds_in_the_order_given(device, count):
    """So its float32 result is the same to the bit on every run and device."""
    data, ids = normal(count, 3, scale=1e3).astype(np.float32), integers(0, 40, count) ** 2 // 40
    expected = np.zeros((41, 3), np.float32)
    for row, target in zip(data, ids):
        expected[target] += row
    assert_exact(kf.math.unsorted_segment_sum(data, ids, 41), expected)


def test_a_formula_larger_than_the_cpu_takes_at_once():
    x, column = normal(700, 101), normal(700, 1)
    assert_close(kf.constant(x) * column + x[0], x * column + x[0])
    assert_exact(kf.range(100_000), np.arange(100_000))
