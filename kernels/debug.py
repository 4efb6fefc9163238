"""KERNELFLOW_DEBUG: 1 reports traces and compiles, 2 each launch too, and 3 sources too."""

import os
import sys

LEVEL = int(os.environ.get("KERNELFLOW_DEBUG") or 0)


def report(level: int, message: object) -> None:
    if LEVEL >= level:
        print(f"kernelflow: {message}", file=sys.stderr)
