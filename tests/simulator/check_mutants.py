"""Break the simulator's semantics on purpose, and require the foreign kernels to notice.

Run it after changing kernels/simulator/native/: `python tests/simulator/check_mutants.py`. It edits only a copy.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
FOREIGN_TESTS = "tests/simulator/test_simulator_foreign.py::test_matches_numpy"
OWN_TESTS = "tests/simulator/test_simulator_kernels.py::test_warp_specialised_gemm"


class Mutant(NamedTuple):
    name: str
    file: str
    old: str
    new: str
    exposed: bool = True  # docs/simulator.md lists the others as unpinned


MUTANTS = [
    Mutant("nothing changed", "copies.h", "", "", exposed=False),
    Mutant("no swizzle at all", "copies.h", "address ^ (address >> 7 & (width / 16 - 1)) << 4", "address"),
    Mutant("swizzle from bits 8 to 10", "copies.h", "address >> 7 &", "address >> 8 &"),
    Mutant("TMA's zero fill is not counted", "copies.h", "-= loads[count].size", "-= loads[count].valid"),
    Mutant("TMA ignores the third coordinate", "copies.h", "origin(dim) + rest", "(dim < 2 ? origin(dim) : 0) + rest"),
    Mutant("cp.async does not fill with zeros", "copies.h", "memset(to, 0, transfer.size);", ""),
    Mutant("one group too many stays in flight", "copies.h", "group > allowed", "group > allowed + 1"),
    Mutant("wgmma swizzles only the offset", "wgmma.h", "swizzled(matrix.start + ", "matrix.start + swizzled("),
    Mutant("32- and 64-byte swizzles swapped", "wgmma.h", "{16, 128, 64, 32}", "{16, 128, 32, 64}"),
    Mutant("MN-major ignores the leading offset", "wgmma.h", "shift) * matrix.leading", "shift) * matrix.stride"),
    Mutant(
        "unswizzled MN-major swaps its offsets",
        "wgmma.h",
        "matrix.stride + k / 8 * matrix.leading",
        "matrix.leading + k / 8 * matrix.stride",
    ),
    Mutant("scale-d is ignored", "wgmma.h", "if (!product.accumulate)", "if (false)"),
    Mutant(
        "A's registers are out of order",
        "mma.h",
        "(i % 2)][per_chunk(type) * (i / 2)]",
        "(i / 2)][per_chunk(type) * (i % 2)]",
    ),
    Mutant("ldmatrix ignores .trans", "mma.h", "transpose_tile(tiles[m]);", ";"),
    Mutant("f16 is read as bf16", "mma.h", "from_f16(halves[i])", "from_bf16(halves[i])"),
    Mutant("parity is inverted", "barriers.h", "? ~odd : odd", "? odd : ~odd"),
    Mutant("expect_tx is no arrival", "barriers.h", "expects_bytes ? 1 :", "expects_bytes ? 0 :"),
    Mutant("later phases need one arrival", "barriers.h", "pending = mbarrier.expected", "pending = 1"),
    Mutant("scale-a and scale-b are ignored", "wgmma.h", "b[i] = -b[i]", "b[i] = b[i]", exposed=False),
    Mutant("tf32 is not truncated", "mma.h", " & ~0x1fffu", "", exposed=False),
]


def write_package(folder: Path, mutant: Mutant) -> None:
    """A kernelflow that holds only kernels/, with the simulator mutated."""
    kernels = folder / "kernelflow" / "kernels"
    shutil.copytree(ROOT / "kernels", kernels, ignore=shutil.ignore_patterns("__pycache__"))
    (kernels.parent / "__init__.py").touch()
    header = kernels / "simulator" / "native" / mutant.file
    text = header.read_text()
    if mutant.old and text.count(mutant.old) != 1:
        sys.exit(f"{mutant.name}: `{mutant.old}` must occur once in {mutant.file}.")
    header.write_text(text.replace(mutant.old, mutant.new))


def fails(folder: Path, tests: str) -> bool:
    environment = os.environ | {"PYTHONPATH": str(folder), "KERNELFLOW_CACHE": str(folder / "cache")}
    command = [sys.executable, "-P", "-m", "pytest", "-xq", "--tb=line", "--noconftest", "-pno:cacheprovider", tests]
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False)
    if result.returncode not in (0, 1) or "could not build" in result.stdout:
        sys.exit(f"A mutant must build and must not crash:\n{result.stdout}{result.stderr}")
    return result.returncode == 1


def main() -> int:
    surprises = 0
    for mutant in MUTANTS:
        with tempfile.TemporaryDirectory() as folder:
            write_package(Path(folder), mutant)
            own, foreign = fails(Path(folder), OWN_TESTS), fails(Path(folder), FOREIGN_TESTS)
        surprises += foreign != mutant.exposed
        remark = "" if foreign == mutant.exposed else "  UNEXPECTED"
        print(f"{mutant.name:40} our GEMM notices: {own!s:6} foreign kernels notice: {foreign}{remark}", flush=True)
    return 1 if surprises else 0


if __name__ == "__main__":
    sys.exit(main())
