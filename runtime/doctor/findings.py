"""One line of the doctor's report."""

import textwrap
from collections.abc import Callable
from typing import Literal, NamedTuple

from ..errors import OpError

State = Literal["ok", "absent", "FAILED"]  # what is merely absent, this machine can do without

_INDENT = " " * 8


class Finding(NamedTuple):
    state: State
    subject: str
    detail: str
    remedy: str = ""

    def __str__(self) -> str:
        first, _, rest = f"{self.subject}: {self.detail}\n{self.remedy}".partition("\n")
        return f"{self.state:<{len(_INDENT)}}{first}\n{textwrap.indent(rest, _INDENT)}".rstrip()


def attempt(subject: str, probe: Callable[[], str], remedy: str = "", needed: bool = True) -> Finding:
    """`probe` describes what it found, or raises."""
    try:
        return Finding("ok", subject, probe())
    except Exception as error:  # noqa: BLE001 - whatever is broken must end as a finding
        return Finding("FAILED" if needed else "absent", subject, describe(error), remedy)


def describe(error: Exception) -> str:
    speaks_for_itself = isinstance(error, OpError | ImportError | OSError | ValueError | AssertionError) and str(error)
    return str(error).strip() if speaks_for_itself else f"{type(error).__name__}: {error}".strip()
