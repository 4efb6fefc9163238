"""Python's operators, for everything that stands for an array."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


def _operator(op: str, reflected: bool = False) -> Callable[..., Any]:
    def method(self: "Operators[Any]", *others: Any) -> Any:
        return self._operate(op, *others, self) if reflected else self._operate(op, self, *others)

    return method


class Operators(Generic[T]):
    """Each operator is the op of that name, which `_operate` runs or records."""

    __array_priority__ = 100  # so that array + tensor is ours to compute

    def _operate(self, op: str, *operands: Any) -> T:
        raise NotImplementedError

    def __eq__(self, other: object) -> Any:
        return False if other is None or isinstance(other, str) else self._operate("equal", self, other)

    def __ne__(self, other: object) -> Any:
        return True if other is None or isinstance(other, str) else self._operate("not_equal", self, other)

    __hash__ = object.__hash__

    __neg__: Callable[..., T] = _operator("negative")
    __abs__: Callable[..., T] = _operator("abs")
    __invert__: Callable[..., T] = _operator("logical_not")
    __getitem__: Callable[..., T] = _operator("get_item")
    __lt__: Callable[..., T] = _operator("less")
    __le__: Callable[..., T] = _operator("less_equal")
    __gt__: Callable[..., T] = _operator("greater")
    __ge__: Callable[..., T] = _operator("greater_equal")
    __add__: Callable[..., T] = _operator("add")
    __radd__: Callable[..., T] = _operator("add", reflected=True)
    __sub__: Callable[..., T] = _operator("subtract")
    __rsub__: Callable[..., T] = _operator("subtract", reflected=True)
    __mul__: Callable[..., T] = _operator("multiply")
    __rmul__: Callable[..., T] = _operator("multiply", reflected=True)
    __truediv__: Callable[..., T] = _operator("divide")
    __rtruediv__: Callable[..., T] = _operator("divide", reflected=True)
    __floordiv__: Callable[..., T] = _operator("floor_divide")
    __rfloordiv__: Callable[..., T] = _operator("floor_divide", reflected=True)
    __mod__: Callable[..., T] = _operator("mod")
    __rmod__: Callable[..., T] = _operator("mod", reflected=True)
    __pow__: Callable[..., T] = _operator("power")
    __rpow__: Callable[..., T] = _operator("power", reflected=True)
    __matmul__: Callable[..., T] = _operator("matmul")
    __rmatmul__: Callable[..., T] = _operator("matmul", reflected=True)
    __and__: Callable[..., T] = _operator("logical_and")
    __rand__: Callable[..., T] = _operator("logical_and", reflected=True)
    __or__: Callable[..., T] = _operator("logical_or")
    __ror__: Callable[..., T] = _operator("logical_or", reflected=True)
