"""Pooling of NHWC images. `blend` and `spread` are each other's transpose, so gradients of any order need no more."""

from .plan import blend, max_pool, spread, tap_dtype

__all__ = ["blend", "max_pool", "spread", "tap_dtype"]
