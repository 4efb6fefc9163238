"""The elementwise family, one row for each op. 16-bit floats reach both columns as float32."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..dtypes import Array

FLOATS, INTEGERS, NUMBERS, BOOLS, ANY = "f", "iu", "fiu", "b", "fiub"


class Row(NamedTuple):
    kinds: str  # of dtype that it takes
    cuda: str  # an expression in {0}, {1} and {2}; functions.cuh has those that CUDA lacks
    numpy: Callable[..., Any]
    gives_bool: bool = False


def _special(name: str) -> Callable[[Array], Any]:
    def function(x: Array) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(x)

    return function


def _power(base: Array, exponent: Array) -> Any:
    if base.dtype.kind != "i":
        return np.power(base, exponent)
    # NumPy refuses negative integer powers, which a kernel cannot do. Both truncate them instead.
    whole = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, whole)


ROWS = {
    "cast": Row(ANY, "{0}", lambda x: x),
    "negative": Row(NUMBERS, "-{0}", np.negative),
    "abs": Row(NUMBERS, "magnitude({0})", np.abs),
    "sign": Row(NUMBERS, "sign({0})", np.sign),
    "relu": Row(NUMBERS, "maximum({0}, decltype({0})(0))", lambda x: np.maximum(x, 0)),
    "exp": Row(FLOATS, "exp({0})", np.exp),
    "log": Row(FLOATS, "log({0})", np.log),
    "log1p": Row(FLOATS, "log1p({0})", np.log1p),
    "sqrt": Row(FLOATS, "sqrt({0})", np.sqrt),
    "rsqrt": Row(FLOATS, "rsqrt({0})", lambda x: 1 / np.sqrt(x)),
    "sin": Row(FLOATS, "sin({0})", np.sin),
    "cos": Row(FLOATS, "cos({0})", np.cos),
    "tanh": Row(FLOATS, "tanh({0})", np.tanh),
    "sigmoid": Row(FLOATS, "1 / (1 + exp(-{0}))", lambda x: 1 / (1 + np.exp(-x))),
    "erf": Row(FLOATS, "erf({0})", _special("erf")),
    "erfinv": Row(FLOATS, "erfinv({0})", _special("erfinv")),
    "floor": Row(FLOATS, "floor({0})", np.floor),
    "ceil": Row(FLOATS, "ceil({0})", np.ceil),
    "round": Row(FLOATS, "rint({0})", np.rint),
    "add": Row(NUMBERS, "{0} + {1}", np.add),
    "subtract": Row(NUMBERS, "{0} - {1}", np.subtract),
    "multiply": Row(NUMBERS, "product({0}, {1})", np.multiply),
    "divide": Row(FLOATS, "{0} / {1}", np.divide),
    "floor_divide": Row(NUMBERS, "floor_divide({0}, {1})", np.floor_divide),
    "mod": Row(NUMBERS, "floor_mod({0}, {1})", np.mod),
    "power": Row(NUMBERS, "power({0}, {1})", _power),
    "maximum": Row(NUMBERS, "maximum({0}, {1})", np.maximum),
    "minimum": Row(NUMBERS, "minimum({0}, {1})", np.minimum),
    "right_shift": Row(INTEGERS, "{0} >> {1}", np.right_shift),
    "equal": Row(ANY, "{0} == {1}", np.equal, gives_bool=True),
    "not_equal": Row(ANY, "{0} != {1}", np.not_equal, gives_bool=True),
    "less": Row(NUMBERS, "{0} < {1}", np.less, gives_bool=True),
    "less_equal": Row(NUMBERS, "{0} <= {1}", np.less_equal, gives_bool=True),
    "greater": Row(NUMBERS, "{0} > {1}", np.greater, gives_bool=True),
    "greater_equal": Row(NUMBERS, "{0} >= {1}", np.greater_equal, gives_bool=True),
    "logical_not": Row(BOOLS, "!{0}", np.logical_not),
    "logical_and": Row(BOOLS, "{0} && {1}", np.logical_and),
    "logical_or": Row(BOOLS, "{0} || {1}", np.logical_or),
    "where": Row(ANY, "{0} ? {1} : {2}", np.where),
}
