"""Chooses a product's kernel, tile and split of K: a pure function of its sizes and the target."""

from typing import NamedTuple

from ..dtypes import ELEMENTS
from ..operand import ceil_div
from ..target import Target

_FEWEST_STEPS = 8  # of a split, or adding up the partial results costs more than the split gains


class Tile(NamedTuple):
    rows: int
    columns: int
    speed: float  # relative to its kernel's best tile; an estimate from its loads per FLOP, not a measurement
    stages: int = 0
    warps: tuple[int, int] = (0, 0)

    @property
    def shared_bytes(self) -> int:
        """The ring of stages, with room to align it."""
        return self.stages * (self.rows + self.columns) * 128 + 1024 if self.stages else 0


TILES = {
    "wgmma": (Tile(128, 256, 1.0, 4), Tile(128, 128, 0.85, 6), Tile(64, 64, 0.45, 4)),
    "mma": (Tile(128, 128, 1.0, 3, (2, 4)), Tile(128, 64, 0.85, 3, (2, 2)), Tile(64, 64, 0.65, 3, (2, 2))),
    "plain": (Tile(64, 64, 1.0),),
}


class Tiling(NamedTuple):
    kernel: str
    tile: Tile
    down: int
    across: int
    steps: int
    steps_per_split: int

    @property
    def splits(self) -> int:
        return ceil_div(self.steps, self.steps_per_split)


def choose_kernel(dtype: str, target: Target, *, tf32: bool, by_tma: bool) -> str:
    if dtype in ("bfloat16", "float16"):
        return "wgmma" if target.has_wgmma and by_tma else "mma"
    return "mma" if dtype == "float32" and tf32 else "plain"


def choose_tiling(kernel: str, dtype: str, batches: int, m: int, n: int, k: int, target: Target) -> Tiling:
    """The tile with which the busiest multiprocessor finishes first. K is split if there are too few tiles."""
    steps = ceil_div(k, 16 if kernel == "plain" else 128 // ELEMENTS[dtype].size)

    def tiling(tile: Tile) -> Tiling:
        down, across = ceil_div(m, tile.rows), ceil_div(n, tile.columns)
        splits = max(1, min(target.multiprocessors // (batches * down * across), steps // _FEWEST_STEPS))
        return Tiling(kernel, tile, down, across, steps, ceil_div(steps, splits))

    def duration(choice: Tiling) -> float:
        waves = ceil_div(batches * choice.down * choice.across * choice.splits, target.multiprocessors)
        return waves * choice.steps_per_split * choice.tile.rows * choice.tile.columns / choice.tile.speed

    return min(map(tiling, TILES[kernel]), key=duration)
