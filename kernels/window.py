"""The geometry that convolution and pooling share."""

from collections.abc import Iterator
from typing import NamedTuple

Pair = tuple[int, int]


class Window(NamedTuple):
    """A filter sliding over an image. Each field is (vertical, horizontal).

    Tap t of output position p lies on image position p * strides - padding + t * dilations.
    """

    image: Pair
    size: Pair
    strides: Pair
    dilations: Pair
    padding: Pair  # before the first row and column; what follows the last is implied by `output`
    output: Pair

    @property
    def taps(self) -> int:
        return self.size[0] * self.size[1]

    def overlaps(self) -> Iterator[tuple[int, tuple[slice, ...], tuple[slice, ...]]]:
        """For each tap: its number, the outputs at which it lies inside the image, and the pixels it lies on there.

        Both index the first three axes of an NHWC array.
        """
        for tap in range(self.taps):
            outputs, pixels = [slice(None)], [slice(None)]
            for axis, position in enumerate(divmod(tap, self.size[1])):
                stride, shift = self.strides[axis], position * self.dilations[axis] - self.padding[axis]
                first = max(0, -(shift // stride))
                count = max(0, min(self.output[axis], (self.image[axis] - 1 - shift) // stride + 1) - first)
                start = first * stride + shift
                outputs.append(slice(first, first + count))
                pixels.append(slice(start, start + count * stride, stride))
            yield tap, tuple(outputs), tuple(pixels)
