"""`config.optimizer`: the switches of the graph passes."""

from collections.abc import Mapping

from ...runtime.graph.passes import registry

__all__ = ["get_experimental_options", "set_experimental_options"]


def set_experimental_options(options: Mapping[str, bool | None]) -> None:
    """Change the options that are named; None restores one's default. Traced functions follow at their next call."""
    registry.set_options(options)


def get_experimental_options() -> dict[str, bool]:
    """The options that have been set, and always `disable_meta_optimizer`."""
    return {"disable_meta_optimizer": False, **registry.configuration().options}
