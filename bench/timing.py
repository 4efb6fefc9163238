"""Times a row beside its peer, on the device. On the simulator it counts the work instead, and states no time."""

import statistics
from collections.abc import Callable
from typing import Any

import pytest

from kernelflow.runtime.devices.gpu import Gpu
from kernelflow.runtime.devices.simulated import SimulatedDriver

Work = Callable[[], object]

_WARMUP_ROUNDS, _ROUNDS = 5, 30
# Clearing these evicts L2, and keeps the device busy while the host submits what is to be timed.
_FLUSH_BYTES, _FLUSHES = 256 << 20, 12


class _DeviceClock:
    """pytest-benchmark's timer. It moves only by what CUDA events have measured."""

    seconds = 0.0

    def read(self) -> float:
        return self.seconds


_clock = _DeviceClock()


def timed_on_device(group: str) -> pytest.MarkDecorator:
    return pytest.mark.benchmark(group=group, timer=_clock.read)


def compare(request: pytest.FixtureRequest, gpu: Gpu, flops: int, ours: Work, peer: Work | None) -> None:
    """Add the row's figures to the report. Both sides submit to the GPU's stream, and were checked before."""
    if isinstance(gpu.driver, SimulatedDriver):
        figures = _count(gpu, gpu.driver, ours)
    else:
        figures = _measure(request.getfixturevalue("benchmark"), gpu, flops, ours, peer)
    request.node.user_properties.extend({"flops": flops, **figures}.items())


def _count(gpu: Gpu, driver: SimulatedDriver, work: Work) -> dict[str, Any]:
    gpu.synchronize()
    before = vars(driver.counters)
    work()
    gpu.synchronize()
    counters = {name: count - before[name] for name, count in vars(driver.counters).items()}
    moved = counters["global_bytes_read"] + counters["global_bytes_written"]
    summary = f"simulated: {counters['mma_flops'] + counters['wgmma_flops']:,} tensor-core FLOPs, {moved:,} bytes"
    return {"counters": counters, "summary": summary}


def _measure(benchmark: Any, gpu: Gpu, flops: int, ours: Work, peer: Work | None) -> dict[str, Any]:
    our_rounds, peer_rounds = _Rounds(gpu, ours), _Rounds(gpu, peer) if peer else None
    # The sides take turns, so that both meet the same clock rate and temperature.
    setup = peer_rounds.run if peer_rounds else None
    benchmark.pedantic(our_rounds.run, setup=setup, rounds=_ROUNDS, warmup_rounds=_WARMUP_ROUNDS)

    mine = our_rounds.figures(flops)
    figures: dict[str, Any] = {"ours": mine, "summary": f"{mine['median_ms']:.3f} ms, {mine['tflops']:.1f} TFLOP/s"}
    if peer_rounds:
        figures["theirs"] = theirs = peer_rounds.figures(flops)
        figures["speed_ratio"] = ratio = theirs["median_ms"] / mine["median_ms"]
        figures["summary"] += f"; {ratio:.2f} x the speed of the peer, at {theirs['tflops']:.1f}"
    else:
        figures["summary"] += "; no peer"
    benchmark.extra_info.update(figures)
    return figures


class _Rounds:
    def __init__(self, gpu: Gpu, work: Work) -> None:
        self._gpu, self._work = gpu, work
        self._flush = gpu.allocate(_FLUSH_BYTES)
        self._milliseconds: list[float] = []
        self._host_was_late: list[bool] = []

    def run(self) -> None:
        from cupy import cuda

        gpu, start, end = self._gpu, cuda.Event(), cuda.Event()
        for _ in range(_FLUSHES):
            gpu.zero(self._flush, _FLUSH_BYTES)
        start.record(gpu.stream)
        self._work()
        end.record(gpu.stream)
        self._host_was_late.append(start.done)
        gpu.wait(end)
        self._milliseconds.append(cuda.get_elapsed_time(start, end))
        _clock.seconds += self._milliseconds[-1] / 1e3

    def figures(self, flops: int) -> dict[str, Any]:
        kept = self._milliseconds[-_ROUNDS:]
        median = statistics.median(kept)
        return {
            "median_ms": median,
            "min_ms": min(kept),
            "max_ms": max(kept),
            "tflops": flops / median / 1e9,
            "rounds": len(kept),
            "rounds_with_host_late": sum(self._host_was_late[-_ROUNDS:]),
        }
