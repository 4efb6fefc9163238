"""Philox4x32-10 on the CPU, with a counter in each lane."""

from collections.abc import Sequence

from ..host.code import Value, transposed
from ..host.compiler import Kernel, processor
from ..host.launch import TASK_ELEMENTS
from ..host.memory import Array
from ..launch import write
from ..operand import Operand, ceil_div
from ..plan import Plan


def random_bits(plan: Plan, state: Operand, *, out: Operand) -> None:
    words = out._replace(shape=(out.size,), strides=(1,))
    plan.launch_on_host(_random_bits, ceil_div(out.size, TASK_ELEMENTS), state=state, out=write(words))


def _halves(number: Value) -> tuple[Value, Value]:
    return number.to("uint32"), (number.to("uint64") >> 32).to("uint32")


def _philox(counter: Sequence[Value], key: Sequence[Value]) -> Sequence[Value]:
    (a, b, c, d), (low_key, high_key) = counter, key
    for _ in range(10):
        first, second = _halves(a.to("uint64") * 0xD2511F53), _halves(c.to("uint64") * 0xCD9E8D57)
        a, b, c, d = second[1] ^ b ^ low_key, second[0], first[1] ^ d ^ high_key, first[0]
        low_key, high_key = low_key + 0x9E3779B9, high_key + 0xBB67AE85
    return a, b, c, d


def _random_bits(k: Kernel, *, state: Array, out: Array) -> None:
    lanes = processor().lanes()
    seed, draw = (state[k.constant(number)].load() for number in range(2))
    first, end = k.share(out.shape[0], k.constant(TASK_ELEMENTS))
    for at in k.range(first, end, 4 * lanes):
        counter = *_halves(k.lane_numbers(lanes) + at // 4), *_halves(draw.splat(lanes))
        for number, words in enumerate(transposed(_philox(counter, _halves(seed)))):
            (out + at + number * lanes).store(words, k.first_lanes(end - at - number * lanes, lanes))
