"""A function gives what its ops give one by one. KERNELFLOW_TEST_SEEDS=20 runs twenty times as many programs."""

import os

import numpy as np
import pytest
from numerics import TOLERANCE, host
from random_graphs import Program

import kernelflow as kf

MORE = int(os.environ.get("KERNELFLOW_TEST_SEEDS", "1"))
DTYPES = ["float32", "bfloat16", "float32", "float64", "float16"]


def assert_same_bits(actual, expected):
    """Apart from which NaN it is."""
    assert actual.spec == expected.spec
    actual, expected = host(actual), host(expected)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual) & ~np.isnan(actual), np.signbit(expected) & ~np.isnan(expected))


def assert_same_within_rounding(actual, expected, tolerance):
    """The terms of a sum are near 1, so that is the size of its error even where they cancel."""
    assert actual.spec == expected.spec
    actual, expected = host(actual), host(expected)
    size = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(actual, expected, 0, tolerance * size)


def compare(seed, steps, sums, has_tf32=False):
    program = Program(seed, steps, sums, DTYPES[seed % len(DTYPES)])
    values, gradients = program(*program.inputs)
    program.reset()
    traced_values, traced_gradients = kf.function(program.__call__)(*program.inputs)

    # A sum that differs in its last bit may round the other way in the narrowest type that it passes through.
    tolerance = max(TOLERANCE[dtype] for dtype in program.dtypes | ({"float16"} if has_tf32 else set()))
    for actual, expected in zip([*traced_values, program.variables[0]], [*values, values[-1]], strict=True):
        assert_same_within_rounding(actual, expected, tolerance) if sums else assert_same_bits(actual, expected)
    for actual, expected in zip(traced_gradients, gradients, strict=True):  # a broadcast's gradient is a sum
        assert_same_within_rounding(actual, expected, tolerance)


@pytest.mark.parametrize("seed", range(15 * MORE))
def test_without_sums_no_bit_changes_on_the_cpu(seed):
    compare(seed, steps=16, sums=False)


@pytest.mark.parametrize("seed", range(15 * MORE))
def test_with_sums_only_rounding_changes_on_the_cpu(seed):
    compare(seed, steps=5, sums=True)


@pytest.mark.parametrize("seed", range(MORE))
def test_without_sums_no_bit_changes_on_the_gpu(seed, gpu):
    compare(seed, steps=3 + seed % 4, sums=False)


# Each new kernel is compiled, so these are short: a product, two convolutions and a reduction, each of them fused.
@pytest.mark.parametrize("seed", [16, 17, 32, *range(100, 97 + 3 * MORE)])
def test_with_sums_only_rounding_changes_on_the_gpu(seed, gpu):
    compare(seed, steps=2 if seed < 100 else 4, sums=True, has_tf32=True)
