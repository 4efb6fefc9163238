"""What a launch did."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Counters:
    """Totals over a launch; add them to total several. The fields are in the order of Counters in native/abi.h."""

    instructions: int = 0  # summed over threads, whether or not a guard held
    global_bytes_read: int = 0  # by loads, atomics, cp.async and TMA; zero fill is not read
    global_bytes_written: int = 0
    mma_flops: int = 0
    wgmma_flops: int = 0
    tma_bytes: int = 0  # whole boxes, loaded or stored

    def __add__(self, other: "Counters") -> "Counters":
        if not isinstance(other, Counters):
            return NotImplemented
        return Counters(*map(int.__add__, vars(self).values(), vars(other).values()))
