"""From a kernel's Python to machine code in this process, by way of the disk cache."""

import dataclasses
import functools
import hashlib
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from .. import cache, debug
from ..dtypes import ELEMENTS
from .code import Code, Value
from .memory import Array

_jit = threading.RLock()


class Processor(NamedTuple):
    name: str
    features: str
    vector_bytes: int
    registers: int  # for vectors

    def lanes(self, dtype: str = "float32") -> int:
        return self.vector_bytes // max(4, ELEMENTS[dtype].size)


@functools.cache
def processor() -> Processor:
    from llvmlite import binding

    features = binding.get_host_cpu_features()
    vector_bytes = 64 if features.get("avx512bw") else 32 if features.get("avx2") else 16
    registers = 32 if vector_bytes == 64 or features.get("neon") else 16
    return Processor(binding.get_host_cpu_name(), features.flatten(), vector_bytes, registers)


class Kernel(Code):
    """What a kernel's function gets first: its code, with the number of its task and its worker's scratch memory."""

    def __init__(self) -> None:
        super().__init__()
        self.parameters = [Value(self, "ptr", 1, f"%{name}") for name in ("words", "buffers", "scratch")]
        self.task = Value(self, "int64", 1, "%task")
        self.parameters.append(self.task)

    def scratch(self, dtype: str) -> Array:
        return Array(self.parameters[2], dtype)

    def share(self, count: Value, per_task: Value, task: Value | None = None) -> tuple[Value, Value]:
        """Where this task's part of `count` things starts and stops."""
        start = (self.task if task is None else task) * per_task
        return start, (start + per_task).min(count)

    def read(self, layout: Any, words: Iterator[Array]) -> Any:
        """The next argument. Its layout is a dtype, a (dtype, rank) for an array, or a tuple of layouts."""
        if isinstance(layout, str):
            return Array(next(words).address, layout).load()
        if not isinstance(layout, ArrayLayout):
            return tuple(self.read(part, words) for part in layout)
        buffer, offset, *sides = (next(words).load() for _ in range(2 + 2 * layout.rank))
        base = self.emit("ptr", 1, f"load ptr, {(Array(self.parameters[1], 'int64') + buffer).address}")
        start = Array(base, layout.dtype) + offset
        return Array(start.address, layout.dtype, sides[: layout.rank], sides[layout.rank :])


class ArrayLayout(NamedTuple):
    dtype: str
    rank: int


@dataclasses.dataclass(frozen=True)
class HostProgram:
    """`function(kernel, *settings, **arguments)`, compiled for these settings and these layouts of its arguments."""

    function: Callable[..., None]
    settings: tuple[Hashable, ...] = ()
    layouts: tuple[tuple[str, Any], ...] = ()

    @property
    def name(self) -> str:
        return self.function.__name__.strip("_")

    def source(self, symbol: str) -> str:
        kernel = Kernel()
        words = (Array(kernel.parameters[0], "int64") + number for number in range(1 << 20))
        self.function(kernel, *self.settings, **{name: kernel.read(layout, words) for name, layout in self.layouts})
        return kernel.text(symbol, kernel.parameters)


@functools.cache
def load(program: HostProgram) -> int:
    """The address of `void kernel(words, buffers, scratch, task)`."""
    from llvmlite import binding

    identity = repr((program.function.__module__, program.name, program.settings, program.layouts))
    symbol = f"{program.name}_{hashlib.sha256(identity.encode()).hexdigest()[:24]}"

    def write(folder: Path) -> None:
        started, source = time.perf_counter(), program.source(symbol)
        debug.report(3, source)
        module = binding.parse_assembly(source)
        module.triple, module.data_layout = _machine().triple, str(_machine().target_data)
        module.verify()
        tuning = binding.create_pipeline_tuning_options(speed_level=1)
        tuning.loop_unrolling = tuning.loop_vectorization = False  # kernels do their own
        passes = binding.create_pass_builder(_machine(), tuning)
        passes.getModulePassManager().run(module, passes)
        (folder / "kernel.ll").write_text(source)
        (folder / "kernel.o").write_bytes(_machine().emit_object(module))
        debug.report(1, f"compiled {program.name} for the CPU in {time.perf_counter() - started:.2f} s")

    with _jit:
        engine = _engine()
        if not engine.get_function_address(symbol):
            folder = cache.entry(f"{program.name}-cpu", [identity, _toolchain()], write)
            engine.add_object_file(str(folder / "kernel.o"))
            engine.finalize_object()
        return engine.get_function_address(symbol)


@functools.cache
def _toolchain() -> str:
    """Everything besides a program's identity that its machine code depends on."""
    import llvmlite

    root = Path(__file__).parents[1]
    sources = sorted([*root.glob("host/*.py"), *root.glob("*/cpu*.py"), root / "elementwise/table.py"])
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    return repr((digest, processor(), llvmlite.__version__))


def _new_machine() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(processor().name, processor().features, opt=2, codemodel="jitdefault", jit=True)


_machine = functools.cache(_new_machine)


@functools.cache
def _engine() -> Any:
    from llvmlite import binding

    return binding.create_mcjit_compiler(binding.parse_assembly(""), _new_machine())
