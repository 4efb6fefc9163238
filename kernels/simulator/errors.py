"""What the simulator raises about a kernel."""


class Fault(RuntimeError):
    """The kernel did something illegal or undefined."""


class Unsupported(Fault):
    """The PTX uses something that the simulator does not model. Nothing is ever skipped silently."""
