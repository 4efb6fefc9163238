"""Two-dimensional convolution of NHWC images with HWIO filters, and its two gradients."""

from .plan import filter_gradient, forward, input_gradient

__all__ = ["filter_gradient", "forward", "input_gradient"]
