"""Storing concrete functions. The format's code is loaded on first use."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ...runtime.graph.concrete import ConcreteFunction


def export_function(concrete: "ConcreteFunction", path: str | os.PathLike[str]) -> None:
    """Write it to one file, with its variables frozen at their present values. A failure leaves the old file whole."""
    from ...runtime.graph.exporting import write_function

    write_function(concrete, path)


def import_function(path: str | os.PathLike[str]) -> "ConcreteFunction":
    """Read what `export_function` wrote, onto the current device. No code in the file is ever run."""
    from ...runtime.graph.exporting import read_function

    return read_function(path)
