"""The native loop that every thread of the team runs over a table of launches."""

import ctypes
import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ..launch import Pointer
from ..operand import Buffer
from .code import Cell, Value
from .compiler import HostProgram, Kernel, load, processor
from .launch import HostLaunch
from .memory import Array

COUNTER_BYTES = 256  # tasks claimed, and on another cache line tasks done
_DONE = 16
_SPINS = 10_000  # a fraction of a millisecond. On a busy machine, yielding gives up the core for several
_FLUSH_DENORMALS = 0x8040  # in x86's MXCSR


def make_table(launches: Sequence[HostLaunch], places: Mapping[Buffer, tuple[int, int]]) -> bytes:
    """`places` gives each buffer's number among the addresses of a run, and its offset in bytes from that address.

    The table is the number of tasks, then for each launch: its last task's successor, its code, its length, its words.
    """
    table, tasks = [0], 0
    for launch in launches:
        words = list(launch.words)
        for at, word in enumerate(launch.words):
            if isinstance(word, Pointer):
                words[at], start = places[word.operand.buffer]
                words[at + 1] = word.operand.offset + start // word.operand.itemsize
        tasks += launch.tasks
        table += tasks, load(launch.program), 3 + len(words), *words  # type: ignore[arg-type]
    table[0] = tasks
    return np.array(table, np.int64).tobytes()


def _run_tasks(k: Kernel, is_alone: bool) -> None:
    """Tasks are numbered through all launches, and one may start when every task of the earlier launches is done.

    A thread claims a task only then, so one that the system has put aside while it waited holds up no other.
    The last parameter is the address of the counters. Buffer 0 is the flag: once it is set, tasks are skipped.
    """
    table, buffers, scratch = Array(k.parameters[0], "int64"), k.parameters[1], k.parameters[2]
    claimed = Array(k.emit("ptr", 1, f"inttoptr {k.task} to ptr"), "int64")
    total, done = table.load(), claimed + _DONE
    row, first, task, spins = (Cell(k.constant(start)) for start in (1, 0, -1, 0))

    def read(counter: Array) -> Value:
        return k.emit("int64", 1, f"load atomic i64, {counter.address} acquire, align 8")

    def has_next_task() -> Value:
        task.value = task.value + 1 if is_alone else read(claimed)
        return task.value < total

    def idle() -> None:
        spins.value += 1
        if "+sse2" in processor().features:
            k.call(None, 1, "llvm.x86.sse2.pause")
        with k.when(spins.value > _SPINS):
            k.call("int32", 1, "sched_yield")

    def run_task() -> None:
        launch, flag = table + row.value, Array(k.emit("ptr", 1, f"load ptr, {buffers}"), "int64")
        with k.when(flag.load().equals(0)):
            code, words = k.emit("ptr", 1, f"load ptr, {(launch + 1).address}"), (launch + 3).address
            k.statement(f"call void {code.name}({words}, {buffers}, {scratch}, {task.value - first.value})")

    def try_task() -> None:
        is_ready = read(done) >= first.value
        with k.when(~is_ready):
            idle()
        with k.when(is_ready):
            swap = k.emit("int64", 1, f"cmpxchg {claimed.address}, {task.value}, {task.value + 1} acq_rel acquire")
            with k.when(k.emit("bool", 1, f"extractvalue {{i64, i1}} {swap.name}, 1")):
                run_task()
                k.emit("int64", 1, f"atomicrmw add {done.address}, i64 1 acq_rel")
                spins.value = k.constant(0)

    restore = _flush_denormals(k)
    with k.as_long_as(has_next_task):
        with k.as_long_as(lambda: (table + row.value).load() <= task.value):
            first.value = (table + row.value).load()
            row.value += (table + row.value + 2).load()
        (run_task if is_alone else try_task)()
    if not is_alone:
        with k.as_long_as(lambda: read(done) < total):
            idle()
    restore()


def _flush_denormals(k: Kernel) -> Callable[[], None]:
    """As TensorFlow does. An optimizer's idle moments decay into denormals, on which x86 is several times slower."""
    if "+sse2" not in processor().features:
        return lambda: None
    saved, changed = (Array(k.local("i32"), "int32") for _ in range(2))
    k.call(None, 1, "llvm.x86.sse.stmxcsr", saved.address)
    changed.store(saved.load() | _FLUSH_DENORMALS)
    k.call(None, 1, "llvm.x86.sse.ldmxcsr", changed.address)
    return lambda: k.call(None, 1, "llvm.x86.sse.ldmxcsr", saved.address)


@functools.cache
def runner(is_alone: bool) -> Callable[..., None]:
    """`run(table, addresses, scratch, counters)`, which releases the GIL. A thread on its own needs no counters."""
    signature = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_void_p)
    return signature(load(HostProgram(_run_tasks, (is_alone,))))
