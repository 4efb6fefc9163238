"""Writes one LLVM function. Running a kernel's Python emits its instructions, so Python's own loops unroll."""

import contextlib
import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..dtypes import ELEMENTS

_FLOAT_TYPES = {"float16": "half", "float32": "float", "float64": "double"}


def llvm_type(dtype: str, lanes: int = 1) -> str:
    """A bool is one bit in a register. "ptr" is an address."""
    scalar = {"ptr": "ptr", "bool": "i1", **_FLOAT_TYPES}.get(dtype) or f"i{8 * ELEMENTS[dtype].size}"
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


def type_suffix(dtype: str, lanes: int) -> str:
    """How an intrinsic's name spells a type."""
    scalar = f"f{dtype[5:]}" if dtype in _FLOAT_TYPES else "p0" if dtype == "ptr" else llvm_type(dtype)
    return scalar if lanes == 1 else f"v{lanes}{scalar}"


def _operator(by_kind: dict[str, str], reflected: bool = False) -> Callable[["Value", Any], "Value"]:
    def method(self: "Value", other: Any) -> "Value":
        a, b = self.code.alike(self, other)[:: -1 if reflected else 1]
        instruction = next(text for kinds, text in by_kind.items() if a.kind in kinds)
        return a.code.emit("bool" if "cmp" in instruction else a.dtype, a.lanes, f"{instruction} {a}, {b.name}")

    return method


def _comparison(name: str) -> Callable[["Value", Any], "Value"]:
    return _operator({"f": f"fcmp o{name}", "i": f"icmp s{name}", "ub": f"icmp u{name}"})


class Value:
    """A scalar or a vector in a register. Operators are C's: `//` truncates, and nothing is contracted or reordered."""

    def __init__(self, code: "Code", dtype: str, lanes: int, name: str) -> None:
        self.code, self.dtype, self.lanes, self.name = code, dtype, lanes, name
        self.kind = ELEMENTS[dtype].kind if dtype != "ptr" else "p"

    def __str__(self) -> str:
        return f"{llvm_type(self.dtype, self.lanes)} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("A kernel's value is unknown while it is written. Use `when` or `where`.")

    __add__ = __radd__ = _operator({"f": "fadd", "iu": "add"})
    __mul__ = __rmul__ = _operator({"f": "fmul", "iu": "mul"})
    __sub__, __rsub__ = (_operator({"f": "fsub", "iu": "sub"}, reflected) for reflected in (False, True))
    __truediv__, __rtruediv__ = (_operator({"f": "fdiv"}, reflected) for reflected in (False, True))
    __floordiv__, __mod__ = _operator({"i": "sdiv", "u": "udiv"}), _operator({"i": "srem", "u": "urem"})
    __and__, __or__, __xor__ = (_operator({"iub": name}) for name in ("and", "or", "xor"))
    __lshift__, __rshift__ = _operator({"iu": "shl"}), _operator({"i": "ashr", "u": "lshr"})
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("lt", "le", "gt", "ge"))
    equals, differs = _operator({"f": "fcmp oeq", "iub": "icmp eq"}), _operator({"f": "fcmp une", "iub": "icmp ne"})

    def __neg__(self) -> "Value":
        return self.code.emit(self.dtype, self.lanes, f"fneg {self}") if self.kind == "f" else 0 - self

    def __invert__(self) -> "Value":
        return self ^ True

    def __divmod__(self, divisor: Any) -> tuple["Value", "Value"]:
        quotient = self // divisor
        return quotient, self - quotient * divisor

    def __getitem__(self, lane: int) -> "Value":
        return self.code.emit(self.dtype, 1, f"extractelement {self}, i32 {lane}")

    def where(self, yes: Any, no: Any) -> "Value":
        yes, no = self.code.alike(yes, no, lanes=self.lanes)
        return self.code.emit(yes.dtype, yes.lanes, f"select {self}, {yes}, {no}")

    def min(self, other: Any) -> "Value":
        """Keeps a NaN of its own, but not the other's."""
        return (self > other).where(other, self)

    def max(self, other: Any) -> "Value":
        return (self < other).where(other, self)

    def intrinsic(self, name: str, *others: Any) -> "Value":
        """An LLVM intrinsic whose operands and result all have one type."""
        operands = self.code.alike(self, *others)
        lanes = operands[0].lanes
        return self.code.call(self.dtype, lanes, f"llvm.{name}.{type_suffix(self.dtype, lanes)}", *operands)

    def times_plus(self, factor: Any, term: Any) -> "Value":
        """One instruction, where the processor has it."""
        return self.intrinsic("fmuladd", factor, term) if self.kind == "f" else self * factor + term

    def bits_as(self, dtype: str) -> "Value":
        return self.code.emit(dtype, self.lanes, f"bitcast {self} to {llvm_type(dtype, self.lanes)}")

    def to(self, dtype: str) -> "Value":
        """A float saturates on its way to an integer."""
        old, new = ELEMENTS[self.dtype], ELEMENTS[dtype]
        if old is new or new.kind == "b":
            return self if old is new else self.differs(0)
        if old.kind == "f" and new.kind != "f":
            suffixes = f"{type_suffix(dtype, self.lanes)}.{type_suffix(self.dtype, self.lanes)}"
            return self.code.call(
                dtype, self.lanes, f"llvm.fpto{'si' if new.kind == 'i' else 'ui'}.sat.{suffixes}", self
            )
        if old.kind == "f":
            how = "fpext" if new.size > old.size else "fptrunc"
        elif new.kind == "f":
            how = "sitofp" if old.kind == "i" else "uitofp"
        elif old.kind == "b" or new.size > old.size:
            how = "sext" if old.kind == "i" else "zext"
        else:
            how = "trunc" if new.size < old.size else "bitcast"
        return self.code.emit(dtype, self.lanes, f"{how} {self} to {llvm_type(dtype, self.lanes)}")

    def splat(self, lanes: int) -> "Value":
        return self if self.lanes == lanes else self.code.vector([self], lanes).shuffle([0] * lanes)

    def shuffle(self, picks: Sequence[int], other: "Value | None" = None) -> "Value":
        """The other's lanes are numbered after its own."""
        mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"
        return self.code.emit(
            self.dtype, len(picks), f"shufflevector {self}, {self if other is None else other}, {mask}"
        )

    def fold(self, combine: Callable[["Value", "Value"], "Value"]) -> "Value":
        """All lanes into one, pairwise in a fixed order."""
        value = self
        while (half := value.lanes // 2) > 1:
            value = combine(value.shuffle(range(half)), value.shuffle(range(half, 2 * half)))
        return combine(value[0], value[1])


class Cell:
    """A local variable, for what changes from one turn of a loop to the next."""

    def __init__(self, first: Value) -> None:
        self._like, self._address = first, first.code.local(llvm_type(first.dtype, first.lanes))
        self.value = first

    @property
    def value(self) -> Value:
        dtype, lanes = self._like.dtype, self._like.lanes
        return self._like.code.emit(dtype, lanes, f"load {llvm_type(dtype, lanes)}, {self._address}")

    @value.setter
    def value(self, new: Value) -> None:
        new.code.statement(f"store {new}, {self._address}")


class Code:
    def __init__(self) -> None:
        self._locals: list[str] = []
        self._lines: list[str] = []
        self._declarations: dict[str, None] = {}
        self._numbers = itertools.count()

    def text(self, name: str, parameters: Sequence[Value]) -> str:
        header = f"define void @{name}({', '.join(map(str, parameters))}) nounwind {{"
        return "\n".join([*self._declarations, header, *self._locals, *self._lines, "ret void", "}"])

    def statement(self, line: str) -> None:
        self._lines.append(line)

    def emit(self, dtype: str, lanes: int, instruction: str) -> Value:
        value = Value(self, dtype, lanes, f"%v{next(self._numbers)}")
        self.statement(f"{value.name} = {instruction}")
        return value

    def local(self, type_: str) -> Value:
        address = Value(self, "ptr", 1, f"%v{next(self._numbers)}")
        self._locals.append(f"{address.name} = alloca {type_}, align 64")
        return address

    def call(self, dtype: str | None, lanes: int, function: str, *arguments: Value) -> Any:
        """An intrinsic, or a function of the C library."""
        result = "void" if dtype is None else llvm_type(dtype, lanes)
        types = ", ".join(llvm_type(argument.dtype, argument.lanes) for argument in arguments)
        self._declarations[f"declare {result} @{function}({types})"] = None
        instruction = f"call {result} @{function}({', '.join(map(str, arguments))})"
        return self.statement(instruction) if dtype is None else self.emit(dtype, lanes, instruction)

    def constant(self, number: Any, dtype: str = "int64", lanes: int = 1) -> Value:
        if ELEMENTS[dtype].kind == "f":
            text = "0x" + struct.pack(">d", np.array(number, dtype)).hex()
        else:
            text = str(bool(number)).lower() if dtype == "bool" else str(int(number))
        return Value(self, dtype, 1, text).splat(lanes)

    def alike(self, *operands: Any, lanes: int = 1) -> list[Value]:
        """Numbers take the dtype of the values beside them, and scalars the lanes of the vectors."""
        values = [operand for operand in operands if isinstance(operand, Value)]
        dtype, lanes = values[0].dtype, max(lanes, *(value.lanes for value in values))
        return [(x if isinstance(x, Value) else self.constant(x, dtype)).splat(lanes) for x in operands]

    def vector(self, scalars: Sequence[Value], lanes: int | None = None) -> Value:
        vector = Value(self, scalars[0].dtype, lanes or len(scalars), "zeroinitializer")
        for lane, scalar in enumerate(scalars):
            vector = self.emit(vector.dtype, vector.lanes, f"insertelement {vector}, {scalar}, i32 {lane}")
        return vector

    def lane_numbers(self, lanes: int, dtype: str = "int64") -> Value:
        return Value(self, dtype, lanes, f"<{', '.join(f'{llvm_type(dtype)} {lane}' for lane in range(lanes))}>")

    def first_lanes(self, count: Value, lanes: int) -> Value:
        """The mask of as many lanes as `count`, which may be more than there are, or negative."""
        return self.lane_numbers(lanes, "int32") < count.min(lanes).to("int32")

    @contextlib.contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        number = next(self._numbers)
        self.statement(f"br {condition}, label %then{number}, label %after{number}\nthen{number}:")
        yield
        self.statement(f"br label %after{number}\nafter{number}:")

    @contextlib.contextmanager
    def as_long_as(self, condition: Callable[[], Value]) -> Iterator[None]:
        number = next(self._numbers)
        self.statement(f"br label %test{number}\ntest{number}:")
        self.statement(f"br {condition()}, label %turn{number}, label %after{number}\nturn{number}:")
        yield
        self.statement(f"br label %test{number}\nafter{number}:")

    def range(self, start: Value | int, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
        """For a Python `for`, whose body runs once and so writes the loop's."""
        counter = Cell(start if isinstance(start, Value) else self.constant(start))
        with self.as_long_as(lambda: counter.value < stop):
            yield counter.value
            counter.value += step

    def vectors(self, start: Value | int, stop: Value, lanes: int) -> Iterator[tuple[Value, Value | None]]:
        """The body is written twice: for the whole vectors, and with a mask for what is left."""
        rest = stop - ((stop - start) & lanes - 1)
        for at in self.range(start, rest, lanes):
            yield at, None
        with self.when(rest < stop):
            yield rest, self.first_lanes(stop - rest, lanes)


def transposed(vectors: Sequence[Value]) -> list[Value]:
    """Lane 0 of each in turn, then lane 1 of each, and so on, in as many vectors."""
    lanes, half = vectors[0].lanes, len(vectors) // 2
    picks = [lane // 2 + lane % 2 * lanes for lane in range(2 * lanes)]
    for _ in range(half.bit_length()):
        pairs = zip(vectors[:half], vectors[half:])
        vectors = [x.shuffle(part, y) for x, y in pairs for part in (picks[:lanes], picks[lanes:])]
    return list(vectors)
