"""The order of the passes."""

from ...devices.device import Device
from .pruning import prune
from .step import Step


def optimize(step: Step, device: Device) -> Step:
    from .. import fusion  # which is written in terms of this package

    return fusion.fuse(prune(step))
