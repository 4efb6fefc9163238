"""Collects the launches that compute something, before any memory exists."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, ParamSpec

from .host.compiler import HostProgram
from .host.launch import HostLaunch, pack
from .launch import Dimensions, Field, Launch, Packed, Pointer, TensorMap
from .operand import Operand, Shape
from .programs import Program
from .target import Target

P = ParamSpec("P")


class Plan:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.launches: list[Launch | HostLaunch] = []
        # A failed index check leaves its site and the offending value here. A site other than 0 voids every commit.
        self.flag = Operand.dense("int64", (2,))

    def empty(self, dtype: str, shape: Shape) -> Operand:
        return Operand.dense(dtype, shape)

    def launch(
        self,
        program: Program,
        grid: int | Dimensions,
        threads: int,
        *arguments: "Field | TensorMap",
        shared_bytes: int = 0,
        flops: int = 0,
    ) -> None:
        grid = (grid, 1, 1) if isinstance(grid, int) else grid
        if all(grid):  # CuPy would run an empty grid as one block
            packed = tuple(a if isinstance(a, TensorMap) else Packed(a) for a in arguments)
            self.launches.append(Launch(program, grid, (threads, 1, 1), packed, shared_bytes, flops))

    def launch_on_host(
        self,
        function: Callable[..., None],
        tasks: int,
        *settings: Hashable,
        scratch_bytes: int = 0,
        flops: int = 0,
        **arguments: Any,
    ) -> None:
        """Each value of `settings` compiles the function anew; `arguments` reach it at run time."""
        words: list[int | Pointer] = []
        layouts = tuple((name, pack(argument, words)) for name, argument in arguments.items())
        if tasks:
            program = HostProgram(function, settings, layouts)
            self.launches.append(HostLaunch(program, tasks, tuple(words), scratch_bytes, flops))


def with_twin(twin: Callable[..., None]) -> Callable[[Callable[P, None]], Callable[P, None]]:
    """Pair a GPU's plan, `f(plan, *operands, out, **attributes)`, with the CPU's, which has the same signature.

    Neither is called if the outputs have no elements.
    """

    def pair(plan_for_gpu: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(plan_for_gpu)
        def plan_for_target(plan: Plan, *inputs: Operand, out: Any, **attributes: Any) -> None:
            outputs = [out] if isinstance(out, Operand) else out
            if not outputs or any(output.size for output in outputs):
                (twin if plan.target.is_host else plan_for_gpu)(plan, *inputs, out=out, **attributes)

        return plan_for_target

    return pair
