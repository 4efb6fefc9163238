"""The table that `Model.summary` prints."""

import io
from collections.abc import Callable, Sequence

from ...runtime import nest
from ...runtime.variable import Variable
from ..layers import Layer


def print_summary(
    model: Layer, layers: Sequence[Layer], width: int | None, print_fn: Callable[[str], object] | None
) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = [Column("Layer (type)", overflow="fold"), Column("Output Shape", overflow="fold")]
    table = Table(*columns, Column("Param #", justify="right", no_wrap=True))
    for layer in layers:
        shapes = ", ".join(str(y.shape) for y in nest.flatten(layer._first_outputs) if hasattr(y, "shape"))
        count = f"{layer.count_params():,}" if layer.built else "0 (unbuilt)"
        table.add_row(Text(f"{layer.name} ({type(layer).__name__})"), Text(shapes or "?"), count)

    text = io.StringIO()
    console = Console(file=text if print_fn else None, width=width, highlight=False, markup=False, emoji=False)
    console.print(f'Model: "{model.name}"', style="bold")
    console.print(table)
    console.print(_total("Total", model.weights))
    console.print(_total("Trainable", model.trainable_weights))
    console.print(_total("Non-trainable", model.non_trainable_weights))
    if print_fn:
        for line in text.getvalue().splitlines():
            print_fn(line)


def _total(kind: str, weights: Sequence[Variable]) -> str:
    from rich.filesize import decimal

    count = sum(weight.shape.num_elements() for weight in weights)
    return f" {kind} params: {count:,} ({decimal(sum(w.shape.num_elements() * w.dtype.size for w in weights))})"
