"""KERNELFLOW_DEBUG: 1 reports traces and compiles, 2 each launch too, and 3 sources too."""

import os
import sys

_SETTING = os.environ.get("KERNELFLOW_DEBUG", "").strip() or "0"
LEVEL = int(_SETTING) if _SETTING.isdecimal() else 1  # as "true" or "on" would mean


def report(level: int, message: object) -> None:
    if LEVEL >= level:
        print(f"kernelflow: {message}", file=sys.stderr)
