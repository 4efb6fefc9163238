"""The instruction forms that a shipped kernel may use: those that PTX from Triton or Gluon pins in a test.

Our kernels and our simulator could share a misreading of the ISA; another compiler's kernels cannot. To add a form,
give foreign_cases.py a case that emits it.
"""

import re

_COMMENT = re.compile(r"//.*|/\*[\s\S]*?\*/")
_INSTRUCTION = re.compile(r"(?<![\w.$%])((?:w?g?mma|cp|ldmatrix|stmatrix|movmatrix|fence|mbarrier)\.[\w.:]+)([^;]*);")
_OPERAND = re.compile(r"\{[^}]*\}|\[[^\]]*\]|[^,\s]+")
_MAJORS = {"0": "K-major", "1": "MN-major"}

_WGMMA = "wgmma.mma_async.sync.aligned"
_TMA_LOAD = "global.mbarrier::complete_tx::bytes"

PINNED_FORMS = frozenset(
    {
        "ldmatrix.sync.aligned.m8n8.x4.shared::cta.b16",
        "ldmatrix.sync.aligned.m8n8.x4.trans.shared::cta.b16",
        "stmatrix.sync.aligned.m8n8.x4.shared::cta.b16",
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32",
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32",
        "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32",
        "cp.async.ca.shared::cta.global 4 bytes, source size",
        "cp.async.cg.shared::cta.global 16 bytes, source size",
        "cp.async.commit_group",
        "cp.async.wait_group",
        f"cp.async.bulk.tensor.2d.shared::cta.{_TMA_LOAD}",
        f"cp.async.bulk.tensor.3d.shared::cta.{_TMA_LOAD}",
        "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group",
        "cp.async.bulk.commit_group",
        "cp.async.bulk.wait_group",
        "mbarrier.init.shared::cta.b64",
        "mbarrier.inval.shared::cta.b64",
        "mbarrier.arrive.shared::cta.b64",
        "mbarrier.arrive.expect_tx.shared::cta.b64",
        "mbarrier.try_wait.parity.shared::cta.b64",
        "fence.proxy.async.shared::cta",
        "wgmma.fence.sync.aligned",
        "wgmma.commit_group.sync.aligned",
        "wgmma.wait_group.sync.aligned",
        f"{_WGMMA}.m64n64k8.f32.tf32.tf32 A K-major, B K-major",
        f"{_WGMMA}.m64n64k16.f32.bf16.bf16 A in registers, B MN-major",
    }
    | {
        f"{_WGMMA}.m64n{n}k16.f32.{element}.{element} A {a}, B {b}"
        for element, widths in {"bf16": (16, 32, 64, 128, 256), "f16": (64, 128, 256)}.items()
        for n in widths
        for a in _MAJORS.values()
        for b in _MAJORS.values()
    }
)


def forms(ptx: str) -> set[str]:
    """The tensor-core, asynchronous-copy, fence and mbarrier forms in a module.

    A form is an opcode, then whatever in its operands selects another behaviour. Values that are known only at run
    time, such as the swizzle in a descriptor, are no part of it.
    """
    found = set()
    for opcode, operands in _INSTRUCTION.findall(_COMMENT.sub("", ptx)):
        spelling = re.sub(r"\.shared(?!::)", ".shared::cta", opcode)  # the ISA's default
        found.add(f"{spelling} {', '.join(_traits(opcode, _OPERAND.findall(operands)))}".strip())
    return found


def _traits(opcode: str, operands: list[str]) -> list[str]:
    if opcode.startswith("wgmma.mma_async"):
        return _wgmma_traits(operands)
    if opcode.startswith(("cp.async.ca", "cp.async.cg")):
        fill = ["ignore source" if operand.startswith("%p") else "source size" for operand in operands[3:4]]
        return [f"{int(operands[2], 0)} bytes", *fill]
    if opcode.startswith("mbarrier.arrive") and "expect_tx" not in opcode:
        return ["state"] * (operands[0] != "_") + ["count"] * (len(operands) > 2)
    return []


def _wgmma_traits(operands: list[str]) -> list[str]:
    _, a, _, _, *immediates = operands
    trans_a, trans_b = ["0", "0", *immediates[2:]][-2:]
    traits = ["A in registers" if a.startswith("{") else f"A {_MAJORS[trans_a]}", f"B {_MAJORS[trans_b]}"]
    return traits + ["negated"] * ("-1" in immediates[:2])
