"""What passes from a layer to the layers that it calls, and how a call's arguments reach `build` and `call`."""

import contextlib
import inspect
import threading
from collections.abc import Callable, Iterator
from typing import Any

from ...runtime.context import state
from .shapes import shapes_of

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


class _Calls(threading.local):
    made_inside: list[Any] | None = None  # the layers that the innermost call has made; None outside any call


current = _Calls()


@contextlib.contextmanager
def inside_call(training: bool | None = None) -> Iterator[None]:
    before = state.training, current.made_inside
    state.training, current.made_inside = state.training if training is None else training, []
    try:
        yield
    finally:
        state.training, current.made_inside = before


class CallSignature:
    """The parameters of a layer's `call`."""

    def __init__(self, call: Callable[..., Any]) -> None:
        self._parameters = dict(inspect.signature(call).parameters)

    def with_inputs_first(self, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
        """So that `layer(inputs=x)` is `layer(x)`."""
        first = next(iter(self._parameters), "")
        if args or first not in kwargs:
            return args, kwargs
        return (kwargs[first],), {name: value for name, value in kwargs.items() if name != first}

    def by_name(self, args: Args, kwargs: Kwargs) -> dict[str, Any]:
        return dict(zip(self._parameters, args)) | kwargs

    def with_training(self, args: Args, kwargs: Kwargs, training: bool | None) -> Kwargs:
        """The keywords, with `training` only if `call` takes it. None leaves it at its default, if it has one."""
        kwargs = {name: value for name, value in kwargs.items() if name != "training"}
        parameter = self._parameters.get("training")
        if parameter is None or "training" in self.by_name(args, {}):
            return kwargs
        if training is None and parameter.default is not parameter.empty:
            return kwargs
        return kwargs | {"training": training}

    def pass_shapes(self, method: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
        """Call `build` or `compute_output_shape`.

        A lone parameter gets the shape of the first argument. Of several, `x_shape` gets that of the argument `x`.
        """
        wanted = list(inspect.signature(method).parameters.values())
        named = [parameter for parameter in wanted if parameter.kind is parameter.POSITIONAL_OR_KEYWORD]
        shapes = {f"{name}_shape": shapes_of(value) for name, value in self.by_name(args, kwargs).items()}
        if len(named) > 1 and named[0].name in shapes:
            return method(**{parameter.name: shapes[parameter.name] for parameter in named if parameter.name in shapes})
        in_order = [shapes_of(value) for value in args] or [None]
        return method(*in_order[: len(named) or len(wanted[:1])])
