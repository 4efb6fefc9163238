"""Each call of the driver, smallest first, so that the first failure points at its cause."""

import functools
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from kernelflow.kernels import programs
from kernelflow.kernels.dtypes import Array
from kernelflow.kernels.launch import Dimensions
from kernelflow.runtime.devices import discovery
from kernelflow.runtime.devices.driver import Block, Function, Stream

_WORDS, _BYTES = 64, 256
RAMP = np.arange(_WORDS, dtype=np.uint32)


class Seam:
    """GPU:0's driver and one stream, with nothing of the runtime above them."""

    def __init__(self) -> None:
        self.driver = discovery.open_driver(0)
        self.stream = self.driver.create_stream()

    def finish(self, stream: Stream = None) -> None:
        self.driver.wait(self.driver.record(stream or self.stream))

    def upload(self, words: Array) -> Block:
        block, pinned = self.driver.allocate(self.stream, _BYTES), self.driver.allocate_pinned(_BYTES)
        pinned.view(np.uint32)[:] = words
        self.driver.upload(self.stream, block.ptr, pinned)
        self.finish()
        return block

    def download(self, block: Block, stream: Stream = None) -> Array:
        pinned = self.driver.allocate_pinned(_BYTES)
        self.driver.download(stream or self.stream, pinned, block.ptr)
        self.finish(stream)
        return pinned.view(np.uint32).copy()

    def load(self, name: str, shared_bytes: int = 0) -> Function:
        program = programs.CudaProgram(str(Path(__file__).with_name("seam.cu")), name)
        return self.driver.load(programs.build(program, self.driver.target.arch), shared_bytes)

    def launch(
        self,
        function: Function,
        block: Block,
        *more: bytes,
        shape: tuple[Dimensions, Dimensions] = ((1, 1, 1), (_WORDS, 1, 1)),
        shared_bytes: int = 0,
        stream: Stream = None,
    ) -> None:
        parameters, spans = [struct.pack("Q", block.ptr), *more], [(block.ptr, _BYTES, True)]
        self.driver.launch(stream or self.stream, function, *shape, shared_bytes, parameters, spans)


_word = functools.partial(struct.pack, "I")


@pytest.fixture(scope="module")
def seam() -> Seam:
    return Seam()


def test_describes_the_card(seam: Seam) -> None:
    target = seam.driver.target
    assert seam.driver.name and target.multiprocessors > 0 and target.shared_bytes >= 99 << 10


def test_allocate(seam: Seam) -> None:
    blocks = [seam.driver.allocate(seam.stream, nbytes) for nbytes in (1, 1, 1000, 1 << 20)]
    assert len({block.ptr for block in blocks}) == len(blocks)
    assert all(block.ptr and block.ptr % 256 == 0 for block in blocks)


def test_allocate_pinned(seam: Seam) -> None:
    first, second = seam.driver.allocate_pinned(1000), seam.driver.allocate_pinned(1000)
    first[:], second[:] = 1, 2
    assert first.dtype == np.uint8 and first.tolist() == [1] * 1000


def test_upload_wait_and_download(seam: Seam) -> None:
    np.testing.assert_array_equal(seam.download(seam.upload(RAMP)), RAMP)


def test_zero(seam: Seam) -> None:
    block = seam.upload(RAMP)
    seam.driver.zero(seam.stream, block.ptr + 8, 16)
    np.testing.assert_array_equal(seam.download(block), np.where((RAMP >= 2) & (RAMP < 6), 0, RAMP))


def test_copy(seam: Seam) -> None:
    block, source = seam.upload(RAMP), seam.upload(RAMP + 100)
    seam.driver.copy(seam.stream, block.ptr, source.ptr, 16)
    np.testing.assert_array_equal(seam.download(block), np.where(RAMP < 4, RAMP + 100, RAMP))


def test_load_and_launch(seam: Seam) -> None:
    block = seam.upload(RAMP)
    seam.launch(seam.load("add"), block, _word(7))
    np.testing.assert_array_equal(seam.download(block), RAMP + 7)


def test_grid_and_block(seam: Seam) -> None:
    block = seam.upload(RAMP)
    seam.launch(seam.load("shape"), block, shape=((2, 3, 4), (5, 6, 7)))
    assert seam.download(block)[:6].tolist() == [2, 3, 4, 5, 6, 7]


def test_parameters_of_every_size(seam: Seam) -> None:
    block, opaque = seam.upload(RAMP), np.arange(16, dtype=np.uint64) + 2**40
    seam.launch(
        seam.load("echo"),
        block,
        *(b"\x09", struct.pack("3I", 10, 0, 12), opaque.tobytes(), struct.pack("H", 13)),
        shape=((1, 1, 1), (1, 1, 1)),
    )
    assert seam.download(block).view(np.uint64)[:21].tolist() == [9, 10, 0, 12, 13, *opaque.tolist()]


def test_all_of_shared_memory(seam: Seam) -> None:
    block, nbytes = seam.upload(RAMP), seam.driver.target.shared_bytes
    seam.launch(seam.load("reverse", nbytes), block, _word(nbytes // 4 - _WORDS), shared_bytes=nbytes)
    np.testing.assert_array_equal(seam.download(block), RAMP[::-1])


def test_one_stream_waits_for_another(seam: Seam) -> None:
    block, other = seam.upload(RAMP), seam.driver.create_stream()
    seam.launch(seam.load("add"), block, _word(7))
    seam.driver.wait_event(other, seam.driver.record(seam.stream))
    np.testing.assert_array_equal(seam.download(block, other), RAMP + 7)


def test_capture_runs_nothing_and_replay_runs_it_all(seam: Seam) -> None:
    block, add, capturing = seam.upload(RAMP), seam.load("add"), seam.driver.create_stream()
    garbage: list[Any] = [seam.upload(RAMP), seam.driver.allocate_pinned(1), seam.driver.record(seam.stream)]
    garbage.append(seam.driver.capture(capturing, lambda: seam.launch(add, block, _word(1), stream=capturing)))

    def submit() -> None:
        seam.launch(add, block, _word(3), stream=capturing)
        garbage.clear()  # as the collector may, at any moment
        seam.launch(add, block, _word(4), stream=capturing)

    graph = seam.driver.capture(capturing, submit)
    np.testing.assert_array_equal(seam.download(block), RAMP)
    for _ in range(3):
        seam.driver.replay(seam.stream, graph)
    del graph  # while it may still be running
    np.testing.assert_array_equal(seam.download(block), RAMP + 21)


def test_an_abandoned_capture_leaves_its_stream_usable(seam: Seam) -> None:
    block = seam.upload(RAMP)

    def submit() -> None:
        raise KeyError("abandoned")

    with pytest.raises(KeyError, match="abandoned"):
        seam.driver.capture(seam.stream, submit)
    np.testing.assert_array_equal(seam.download(block), RAMP)


def test_launch_from_a_new_thread(seam: Seam) -> None:
    block, add = seam.upload(RAMP), seam.load("add")
    with ThreadPoolExecutor(1) as thread:
        thread.submit(seam.launch, add, block, _word(7)).result()
    np.testing.assert_array_equal(seam.download(block), RAMP + 7)


def test_tensor_map_from_a_new_thread(seam: Seam) -> None:
    if not seam.driver.target.has_wgmma:
        pytest.skip("only the Hopper kernels use tensor maps")
    block = seam.driver.allocate(seam.stream, 64 * 128)
    with ThreadPoolExecutor(1) as thread:
        encoded = thread.submit(seam.driver.tensor_map, block.ptr, "bfloat16", (64, 64), (128,), (64, 64)).result()
    assert len(encoded) == 128 and any(encoded)


@pytest.mark.full_size
def test_running_out_of_memory_is_survived(seam: Seam) -> None:
    import cupy

    _, total = cupy.cuda.runtime.memGetInfo()
    with pytest.raises(MemoryError):
        seam.driver.allocate(seam.stream, total - (1 << 20))  # the context alone takes more than is left over
    np.testing.assert_array_equal(seam.download(seam.upload(RAMP)), RAMP)
