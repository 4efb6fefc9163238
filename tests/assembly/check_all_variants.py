"""Assemble every variant of every kernel for every known card. The test suite has time for a sample only."""

import sys

from catalogue import everything, faults

from kernelflow.kernels.target import KNOWN_TARGETS

if __name__ == "__main__":
    failed = False
    for name in sys.argv[1:] or KNOWN_TARGETS:
        found, count = faults(everything(KNOWN_TARGETS[name]), KNOWN_TARGETS[name])
        print(*found, f"{name}: {count} kernels, {len(found)} faults", sep="\n")
        failed |= bool(found)
    sys.exit(failed)
