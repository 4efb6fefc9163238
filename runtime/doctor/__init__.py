"""`python -m kernelflow doctor`: what this machine has, what it lacks, and whether the kernels work on its GPUs."""

from collections.abc import Iterator

from . import gpus, installation
from .findings import Finding


def examine() -> Iterator[Finding]:
    yield from installation.examine()
    yield from gpus.examine()


def main() -> int:
    """Print each finding as it is made, so that a hang shows where it is. Returns the exit status."""
    failures = 0
    for finding in examine():
        print(finding, flush=True)
        failures += finding.state == "FAILED"
    print(f"\nChecks that failed: {failures}." if failures else "\nNo check failed.")
    return 1 if failures else 0
