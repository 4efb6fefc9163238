"""Matrix products beside cuBLAS, which PyTorch calls."""

from typing import Any, NamedTuple

import numpy as np
import pytest
from timing import compare, timed_on_device

import kernelflow as kf
from kernelflow.kernels.dtypes import Array
from kernelflow.runtime.devices.gpu import Gpu

_ROW_STEP = 61  # a prime below the smallest tile's side, so the rows that are checked cross every tile
_TOKENS, _WIDTH, _VOCABULARY = 8 * 1024, 768, 50304  # GPT-2 124M


class Product(NamedTuple):
    m: int
    n: int
    k: int
    layout: str = "NN"  # T: that operand is stored transposed
    dtype: str = "bfloat16"


SMALLEST = {
    "smallest": Product(70, 72, 200),
    "smallest_input_gradient": Product(70, 200, 72, "NT"),
    "smallest_weight_gradient": Product(200, 72, 70, "TN"),
    "smallest_tf32": Product(70, 72, 200, dtype="float32"),
}
FULL_SIZE = {
    "square_4096": Product(4096, 4096, 4096),
    "square_8192": Product(8192, 8192, 8192),
    "square_4096_tf32": Product(4096, 4096, 4096, dtype="float32"),
    "gpt2_qkv": Product(_TOKENS, 3 * _WIDTH, _WIDTH),
    "gpt2_projection": Product(_TOKENS, _WIDTH, _WIDTH),
    "gpt2_mlp_up": Product(_TOKENS, 4 * _WIDTH, _WIDTH),
    "gpt2_mlp_down": Product(_TOKENS, _WIDTH, 4 * _WIDTH),
    "gpt2_logits": Product(_TOKENS, _VOCABULARY, _WIDTH, "NT"),
    "gpt2_mlp_up_input_gradient": Product(_TOKENS, _WIDTH, 4 * _WIDTH, "NT"),
    "gpt2_mlp_up_weight_gradient": Product(_WIDTH, 4 * _WIDTH, _TOKENS, "TN"),
    "gpt2_projection_weight_gradient": Product(_WIDTH, _WIDTH, _TOKENS, "TN"),
}
ROWS = [pytest.param(product, id=name) for name, product in SMALLEST.items()]
ROWS += [pytest.param(product, id=name, marks=pytest.mark.full_size) for name, product in FULL_SIZE.items()]


@timed_on_device("gemm")
@pytest.mark.parametrize("product", ROWS)
def test_gemm(product: Product, gpu: Gpu, torch: Any, request: pytest.FixtureRequest) -> None:
    m, n, k, layout, dtype = product
    request.node.user_properties.extend(product._asdict().items())
    rng, transposed = np.random.default_rng(0), [letter == "T" for letter in layout]
    shapes = [shape[::-1] if flip else shape for shape, flip in zip([(m, k), (k, n)], transposed)]
    stored = [rng.standard_normal(shape, np.float32).astype(kf.as_dtype(dtype).numpy) for shape in shapes]

    def oriented(operands: list[Any]) -> list[Any]:
        return [x.T if flip else x for x, flip in zip(operands, transposed)]

    left, right = oriented(stored)
    expected = left[::_ROW_STEP].astype(np.float64) @ right.astype(np.float64)

    def check(rows: Array, who: str) -> None:
        """A sum's typical size is the root of K. A peer may round its partial sums, and so err by more than one ulp."""
        np.testing.assert_allclose(rows, expected, rtol=2**-7, atol=2**-6 * k**0.5, err_msg=f"{who}'s product is wrong")

    a, b = map(kf.constant, stored)

    def ours() -> kf.Tensor:
        return kf.matmul(a, b, transpose_a=transposed[0], transpose_b=transposed[1])

    check(kf.cast(ours()[::_ROW_STEP], "float64").numpy(), "kernelflow")

    if torch:
        place = "cpu" if gpu.driver.is_simulated else "cuda"
        operands = oriented([torch.from_numpy(x.astype(np.float32)).to(place, getattr(torch, dtype)) for x in stored])
        check(torch.mm(*operands)[::_ROW_STEP].double().cpu().numpy(), "PyTorch")
    compare(request, gpu, 2 * m * n * k, ours, (lambda: torch.mm(*operands)) if torch else None)
