"""Seeded random programs, written so that the patterns which passes and fusion look for are common."""

import numpy as np

import kernelflow as kf

SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1.0]
SIDES = [1, 2, 3, 4, 8, 9]


class Program:
    """Calling it runs the same ops every time: each call draws its choices from a fresh generator of one seed.

    With `sums`, magnitudes stay near 1 and nothing jumps on the last bit of a sum, so results agree within rounding.
    Without, it has no sum, and its inputs hold NaN, infinities and both zeros.
    """

    def __init__(self, seed, steps, sums, dtype):
        self.seed, self.steps, self.sums, self.dtype = seed, steps, sums, dtype
        rng = np.random.default_rng([seed, 0])
        shape = tuple(int(side) for side in rng.choice(SIDES[1:], 4 if sums else rng.integers(2, 5)))
        self.inputs = [kf.constant(self._data(rng, shape)) for _ in range(2)]
        self._first_values = [self._data(rng, shape[-1:])]
        self.variables = [kf.Variable(self._first_values[0])]

    def _data(self, rng, shape, scale=1.0):
        data = np.asarray(rng.standard_normal(shape) * scale)
        if not self.sums:
            data = np.where(rng.random(shape) < 0.3, rng.choice(SPECIAL, shape), data)
        return data.astype(kf.as_dtype(self.dtype).numpy)

    def reset(self):
        for variable, value in zip(self.variables, self._first_values):
            variable.assign(value)

    def __call__(self, *inputs):
        """Values, and gradients for the inputs and the variables. It also writes to its first variable."""
        self.rng, self._weights_used = np.random.default_rng([self.seed, 1]), 1
        self.dtypes = {self.dtype}
        moves = _SUMS * 3 + _EXACT if self.sums else [*_EXACT, *_ROUGH, _neutral, _cast, _view]
        with kf.GradientTape() as tape:
            tape.watch(inputs)
            self.values = [*inputs, self.variables[0].read_value()]
            for _ in range(self.steps):
                move, x, start = self.choose(moves), self.pick(), self.rng.integers(2**32)
                results = [self._make(move, x, start) for _ in range(self.choose([1, 1, 1, 2]))]
                self.values += results
            outputs = [self.values[-1], self.pick(), self.pick()]
        seeds = [kf.constant(self._data(self.rng, y.shape)) for y in outputs]
        gradients = tape.gradient(outputs, [*inputs, *self.variables], seeds, unconnected_gradients="zero")
        self.variables[0].assign(self.variables[0] * self.choose([1, 0.5]))
        outputs += [] if self.sums else self.values[3::2]  # so that later ops do not hide a wrong bit
        return [*outputs, self.variables[0].read_value()], gradients

    def _make(self, move, x, start):
        """The same `start` repeats a subexpression."""
        outer, self.rng = self.rng, np.random.default_rng(start)
        y = move(self, x)
        self.rng = outer
        return y

    def choose(self, options):
        return options[self.rng.integers(len(options))]

    def pick(self):
        """Mostly a recent value, to make chains, and sometimes an old one, to give it several users."""
        return self.values[-min(self.rng.geometric(0.6), len(self.values))]

    def weight(self, *shape, scale=1.0):
        data = self._data(self.rng, shape, scale)
        if self.choose([True, False, False]):
            return kf.constant(data)
        if self._weights_used == len(self.variables):
            self._first_values.append(data)
            self.variables.append(kf.Variable(data))
        self._weights_used += 1
        return self.variables[self._weights_used - 1]

    def partner(self, x):
        """Something that broadcasts against x."""
        alike = [y for y in self.values if y.shape == x.shape[x.ndim - y.ndim :]]
        number = self.choose([0.0, -0.0, 1.0, 1.0, -1.0, 0.5])
        return self.choose(
            [
                lambda: self.choose(alike or [x]),
                lambda: self.choose(alike or [x]),
                lambda: number,
                lambda: kf.constant(number, x.dtype),
                lambda: kf.cast(kf.fill(self.choose([x.shape, (2, *x.shape)[-4:]]), number), x.dtype),
                lambda: kf.broadcast_to(self.weight(*x.shape[-1:]), x.shape),
                lambda: kf.tanh(kf.constant(self._data(self.rng, x.shape[-1:])) * 0.5),
            ]
        )()

    def epilogue(self, y):
        for _ in range(self.choose([0, 1, 2, 2, 3])):
            y = self.choose([_bias, _bias, _unary, _unary, _binary, _cast])(self, y)
        return y

    def axes(self, x):
        last = [x.ndim - 1][: x.ndim]
        return self.choose([last, last, list(range(x.ndim - 1)), [a for a in range(x.ndim) if self.choose([0, 1])]])


def _unary(g, x):
    return g.choose([kf.nn.relu, kf.tanh, kf.sigmoid, kf.sin, kf.abs, kf.negative, lambda x: kf.negative(-x)])(x)


def _binary(g, x):
    op, other = g.choose([kf.add, kf.subtract, kf.multiply, kf.multiply, kf.maximum]), g.partner(x)
    return op(x, other) if g.choose([True, False]) else op(other, x)


def _bias(g, x):
    return x + g.weight(*x.shape[-1:])


def _neutral(g, x):
    """Some of these change nothing, and some only seem to."""
    zero = g.choose([0.0, -0.0])
    return g.choose([lambda: x * 1, lambda: x / 1, lambda: x + zero, lambda: x - zero, lambda: x * zero])()


def _cast(g, x):
    through = g.choose(["float32", "float32", "float64", "float16", "bfloat16"])
    g.dtypes.add(through)
    y = kf.cast(x, through)
    return kf.cast(y * 0.5 if g.choose([True, False, False]) else y, x.dtype)


def _view(g, x):
    def cut():
        return g.choose([np.s_[:], np.s_[:], np.s_[::-1], np.s_[::2], np.s_[-2:], np.s_[:1], np.s_[-1::-3]])

    move = g.choose(
        [
            lambda x: kf.transpose(x, g.rng.permutation(x.ndim)),
            lambda x: kf.reshape(x, g.rng.permutation(np.array(x.shape, int))),
            lambda x: x[tuple(cut() for _ in x.shape)],
            kf.identity,
        ]
    )
    return move(move(x)) if g.choose([True, False]) else move(x)


def _widen(g, x):
    if x.ndim and (x.ndim > 3 or g.choose([True, False])):
        return kf.concat([x, kf.zeros_like(x), -x], -1)[..., : x.shape[-1] + 2]
    return kf.broadcast_to(x, (2, *x.shape))


def _select(g, x):
    other = g.partner(x)
    return kf.where(g.choose([x > other, kf.equal(x, x), kf.fill(x.shape, True), kf.constant(False)]), x, other)


def _integers(g, x):
    whole = kf.cast(kf.clip_by_value(kf.where(kf.equal(x, x), x * 40, 0), -120, 120), "int32")
    whole = kf.cast(kf.cast(whole * 1 + 0, g.choose(["int64", "uint32", "int8", "uint8", "bfloat16", "bool"])), "int32")
    return kf.cast(whole // 3, x.dtype) + x


def _divide(g, x):
    return x / g.partner(x)


def _extreme(g, x):
    """Adding 0.0 hides which of two zeros won, which depends on the order."""
    return g.choose([kf.reduce_max, kf.reduce_min])(x, g.axes(x), g.choose([True, False])) + 0.0


def _reduction(g, x):
    x, axes = g.epilogue(x), g.axes(x)
    op = g.choose([kf.reduce_sum, kf.reduce_sum, kf.reduce_mean, kf.reduce_max])
    y = op(x, axes, g.choose([True, False]))
    return g.epilogue(y * (y.shape.num_elements() / x.shape.num_elements()) if op is kf.reduce_sum else y)


def _normalisation(g, x):
    if g.choose([True, False, False]) and x.ndim:
        return g.choose([kf.nn.softmax, kf.nn.log_softmax])(x)
    axes = g.axes(x)
    centred = x - kf.reduce_mean(x, axes, True)
    return g.epilogue(centred * kf.math.rsqrt(kf.reduce_mean(kf.square(centred), axes, True) + 1))


def _product(g, x):
    x = x if x.ndim > 1 else kf.reshape(x, (1, -1))
    depth, width = x.shape[-1], g.choose(SIDES)
    if g.choose([True, False, False, False]):
        return g.epilogue(kf.matmul(x, x, transpose_b=True) / depth)
    flipped = g.choose([True, False])
    w = g.weight(*(depth, width)[:: -1 if flipped else 1], scale=depth**-0.5)
    return g.epilogue(kf.matmul(x, w, transpose_b=flipped))


def _convolution(g, x):
    x, taps = kf.reshape(x, (1,) * (4 - x.ndim) + x.shape), g.choose([1, 2, 3, 3])
    w = g.weight(taps, taps, x.shape[3], g.choose(SIDES), scale=(x.shape[3] * taps**2) ** -0.5)
    padding = g.choose(["SAME", "VALID"]) if min(x.shape[1:3]) >= taps else "SAME"
    y = g.epilogue(kf.nn.conv2d(x, w, g.choose([1, 1, 2]), padding))
    return g.choose([kf.nn.max_pool2d, kf.nn.avg_pool2d])(y, 2, 2, "SAME") if g.choose([True, False, False]) else y


_EXACT = [_unary, _binary, _binary, _neutral, _cast, _view, _view, _widen]
_ROUGH = [_select, _integers, _divide, _extreme]  # these would magnify a difference in the last bit
_SUMS = [_reduction, _normalisation, _product, _convolution]
