"""The instructions that the engine carries out, other than branches, loads, stores and atomics.

To add one, give it a row here, a function in native/ and a row in native/engine.cpp.
"""

import functools
import re
from typing import NamedTuple


class Row(NamedTuple):
    """`pattern` matches whole opcodes. Its group `variant` reaches the handler, and `count` sizes vectors.

    `operands` has a word for each operand: a letter, then how many values it has if not one, then ? if it is optional.
    The number may be n for `count`, h for half of `count`, or * for one or two.
      o  output             r  32-bit input   q  64-bit input       p  predicate         -  ignored
      s  shared address     g  global address t  tensor map and its coordinates          a  wgmma's A
    """

    pattern: str
    handler: str
    operands: str = ""


_SHARED = r"\.shared(?:::cta|::cluster)?"
_ORDER = r"(?:\.release|\.acquire)?(?:\.cta)?"
_MATRICES = rf"\.sync\.aligned\.m8n8\.x(?P<count>[124])(?:\.(?P<variant>trans))?{_SHARED}\.b16"
_MMA = r"mma\.sync\.aligned\.m16n8"
_WGMMA = r"wgmma\.mma_async\.sync\.aligned\.m64n(?P<count>" + "|".join(map(str, range(8, 257, 8))) + ")"
_HALVES = r"\.f32\.(?P<variant>bf16|f16)\.(?P=variant)"
_TF32 = r"\.f32\.(?P<variant>tf32)\.tf32"
_TMA = r"cp\.async\.bulk\.tensor\.(?P<count>[1-5])d"

ROWS = [
    Row(r"ret|exit", "exit_thread"),
    Row(r"trap", "trap"),
    # One block runs at a time and global memory is always coherent, so these have nothing to do.
    Row(r"membar\.(?:cta|gl|sys)|fence\.(?:sc|acq_rel|mbarrier_init)\..*", "no_effect"),
    Row(r"prefetch\..*|setmaxnreg\..*|nanosleep\.u32", "no_effect", "-"),
    Row(r"(?:bar|barrier)(?:\.cta)?\.(?P<variant>sync|arrive)(?:\.aligned)?", "barrier", "r r?"),
    Row(r"(?:bar|barrier)(?:\.cta)?\.red\.(?P<variant>popc|and|or)(?:\.aligned)?\.(?:u32|pred)", "barrier", "o r p"),
    Row(rf"mbarrier\.init{_SHARED}\.b64", "mbarrier_init", "s r"),
    Row(rf"mbarrier\.inval{_SHARED}\.b64", "mbarrier_inval", "s"),
    Row(rf"mbarrier\.arrive{_ORDER}{_SHARED}\.b64", "mbarrier_arrive", "- s r?"),
    Row(rf"mbarrier\.arrive\.(?P<variant>expect_tx){_ORDER}{_SHARED}\.b64", "mbarrier_arrive", "- s r"),
    Row(rf"mbarrier\.(?:try|test)_wait\.parity{_ORDER}{_SHARED}\.b64", "mbarrier_wait", "o s r -?"),
    Row(r"fence\.proxy\.async(?:\.shared::cta)?", "proxy_fence"),
    Row(r"bar\.warp\.sync", "warp_sync", "r"),
    Row(r"shfl\.sync\.(?P<variant>up|down|bfly|idx)\.b32", "shuffle", "o* r r r r"),
    Row(r"vote\.sync\.(?P<variant>all|any|uni|ballot)\.(?:pred|b32)", "vote", "o p r"),
    Row(r"redux\.sync\.(?P<variant>add|min|max)\.s32", "warp_reduce_s32", "o r r"),
    Row(r"redux\.sync\.(?P<variant>add|min|max|and|or|xor)\.[ub]32", "warp_reduce_u32", "o r r"),
    Row(r"activemask\.b32", "active_mask", "o"),
    Row(r"elect\.sync", "elect", "o2 r"),
    Row(rf"cp\.async\.c[ag]{_SHARED}\.global(?:\.L2::\d+B)?", "cp_async", "s g r r?"),
    Row(r"cp\.async\.commit_group", "cp_async_commit"),
    Row(r"cp\.async\.wait_group", "cp_async_wait", "r"),
    Row(r"cp\.async\.wait_all", "cp_async_wait_all"),
    Row(rf"{_TMA}{_SHARED}\.global(?:\.tile)?\.mbarrier::complete_tx::bytes", "tma_load", "s tn s"),
    Row(rf"{_TMA}\.global{_SHARED}(?:\.tile)?\.bulk_group", "tma_store", "tn s"),
    Row(r"cp\.async\.bulk\.commit_group", "bulk_commit"),
    Row(r"cp\.async\.bulk\.wait_group(?:\.read)?", "bulk_wait", "r"),
    Row(rf"ldmatrix{_MATRICES}", "ldmatrix", "on s"),
    Row(rf"stmatrix{_MATRICES}", "stmatrix", "s rn"),
    Row(rf"{_MMA}k16\.row\.col{_HALVES}\.f32", "mma", "o4 r4 r2 r4"),
    Row(rf"{_MMA}k8\.row\.col{_TF32}\.f32", "mma", "o4 r4 r2 r4"),
    Row(r"wgmma\.fence\.sync\.aligned", "wgmma_fence"),
    Row(r"wgmma\.commit_group\.sync\.aligned", "wgmma_commit"),
    Row(r"wgmma\.wait_group\.sync\.aligned", "wgmma_wait", "r"),
    Row(rf"{_WGMMA}k16{_HALVES}", "wgmma", "oh a q p r r r r?"),
    Row(rf"{_WGMMA}k8{_TF32}", "wgmma", "oh a q p r r"),
]


class Slot(NamedTuple):
    kind: str
    sizes: tuple[int, ...]  # how many values it may have
    optional: bool


class Handling(NamedTuple):
    handler: str
    variant: str
    slots: list[Slot]


@functools.cache
def find(opcode: str) -> Handling | None:
    for row in ROWS:
        if match := re.fullmatch(row.pattern, opcode):
            groups = match.groupdict()
            count = int(groups.get("count") or 0)
            named = {"": (1,), "n": (count,), "h": (count // 2,), "*": (1, 2)}
            slots = []
            for word in row.operands.split():
                size = word[1:].removesuffix("?")
                slots.append(Slot(word[0], named.get(size) or (int(size),), word.endswith("?")))
            return Handling(row.handler, groups.get("variant") or "none", slots)
    return None
