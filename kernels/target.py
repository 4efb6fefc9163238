"""What a plan is made for."""

import dataclasses
import math
import os
from pathlib import Path


@dataclasses.dataclass(frozen=True)
class Target:
    capability: int  # 90 for an H100; 0 for the host
    multiprocessors: int  # or the host's cores
    shared_bytes: int  # the most that one block may use
    portable: bool = False  # keep to the mma.sync kernels, even on Hopper

    @property
    def is_host(self) -> bool:
        return not self.capability

    @property
    def arch(self) -> str:
        return "sm_90a" if self.capability == 90 else f"sm_{self.capability}"

    @property
    def has_wgmma(self) -> bool:
        return self.capability == 90 and not self.portable


def _usable_cores() -> int:
    """A container's quota counts too: threads beyond it would spend it waiting for each other."""
    limit = Path("/sys/fs/cgroup/cpu.max")
    quota, period = limit.read_text().split() if limit.exists() else ("max", "")
    cores = len(os.sched_getaffinity(0))
    return cores if quota == "max" else min(cores, math.ceil(int(quota) / int(period)))


HOST = Target(0, _usable_cores(), 0)
OLDEST_CAPABILITY = 80

# One card of each architecture that the tests compile for: A100, RTX 3090, H100 and RTX 5090.
KNOWN_TARGETS = {
    "sm_80": Target(80, 108, 166_912),
    "sm_86": Target(86, 82, 101_376),
    "sm_90": Target(90, 132, 232_448),
    "sm_120": Target(120, 170, 101_376),
}
