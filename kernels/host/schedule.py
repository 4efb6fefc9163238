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
    """Tasks are numbered through all launches, and one starts when every task of the earlier launches is done.

    The last parameter is the address of the counters. Buffer 0 is the flag: once it is set, tasks are skipped.
    """
    table, buffers, scratch = Array(k.parameters[0], "int64"), k.parameters[1], k.parameters[2]
    counters = Array(k.emit("ptr", 1, f"inttoptr {k.task} to ptr"), "int64")
    total, row, first, task = table.load(), Cell(k.constant(1)), Cell(k.constant(0)), Cell(k.constant(-1))

    def add_one(counter: Array) -> Value:
        return k.emit("int64", 1, f"atomicrmw add {counter.address}, i64 1 acq_rel")

    def wait_for(count: Value) -> None:
        if not is_alone:
            done = (counters + _DONE).address
            with k.as_long_as(lambda: k.emit("int64", 1, f"load atomic i64, {done} acquire, align 8") < count):
                k.call("int32", 1, "sched_yield")

    def claim() -> Value:
        task.value = task.value + 1 if is_alone else add_one(counters)
        return task.value < total

    restore = _flush_denormals(k)
    with k.as_long_as(claim):
        with k.as_long_as(lambda: (table + row.value).load() <= task.value):
            first.value = (table + row.value).load()
            row.value += (table + row.value + 2).load()
        wait_for(first.value)
        launch, flag = table + row.value, Array(k.emit("ptr", 1, f"load ptr, {buffers}"), "int64")
        with k.when(flag.load().equals(0)):
            code = k.emit("ptr", 1, f"load ptr, {(launch + 1).address}")
            k.statement(
                f"call void {code.name}({(launch + 3).address}, {buffers}, {scratch}, {task.value - first.value})"
            )
        if not is_alone:
            add_one(counters + _DONE)
    wait_for(total)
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
