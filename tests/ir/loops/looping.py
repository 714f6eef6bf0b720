"""Random nests of loops and branches over vectors, which swap, share, keep and update their state."""

import numpy as np
from programs import INTEGER, Case

from baton import ir, relay
from baton.base import dims


def draw(seed, depth=3):
    """The values are small integers, so every executor gives exactly the same."""
    rng = np.random.default_rng(seed)
    writer = _Writer(rng, ir.TensorType((dims.Symbol("length") if rng.random() < 0.3 else 4,), "int32"))
    x, y, n = ir.Var("x", writer.vector), ir.Var("y", writer.vector), ir.Var("n", INTEGER)
    writer.module["main"] = ir.Function([x, y, n], ir.Tuple(writer.values(3, [x, y], [n], depth)))
    first, second = rng.integers(-9, 10, (2, 4), "int32")
    return Case(writer.module, {"x": first, "y": second, "n": np.array(rng.integers(4), "int32")})


class _Writer:
    """`vectors` and `counters` are the values in scope. A counter is from 0 to 3."""

    def __init__(self, rng, vector):
        self._rng, self.vector, self.module, self._count = rng, vector, ir.IRModule(), 0

    def _pick(self, options):
        return options[self._rng.integers(len(options))]

    def values(self, count, vectors, counters, depth):
        vectors = list(vectors)
        for _ in range(self._rng.integers(4)):
            way = self._pick([self._operate, self._update, *[self._branch, self._loop] * (depth > 0)])
            vectors += way(vectors, counters, depth - 1)
        return [self._pick(vectors[-5:]) for _ in range(count)]

    def _operate(self, vectors, counters, depth):
        a, b = self._pick(vectors), self._pick(vectors)
        return [self._pick([a - b, relay.reverse(a, 0), relay.cumsum(a, 0), relay.reshape(a, (-1,))])]

    def _update(self, vectors, counters, depth):
        where, what = relay.reshape(self._pick(counters), (1, 1)), relay.sum(self._pick(vectors), keepdims=True)
        return [relay.scatter_nd(self._pick(vectors[-3:]), where, what, "add")]

    def _condition(self, counters):
        return self._pick(counters) < int(self._rng.integers(1, 3))

    def _branch(self, vectors, counters, depth):
        arms = (ir.Tuple(self.values(2, vectors, counters, depth)) for _ in range(2))
        chosen = ir.If(self._condition(counters), *arms)
        return [ir.TupleGetItem(chosen, i) for i in range(2)]

    def _loop(self, vectors, counters, depth):
        self._count += 1
        is_global, width = self._rng.random() < 0.3, self._rng.integers(1, 4)
        i, stop = ir.Var("i", INTEGER), ir.Var("stop", INTEGER)
        state = [ir.Var(f"s{number}", self.vector) for number in range(width)]
        result = ir.TupleType([self.vector] * 2)
        signature = ir.FuncType([INTEGER, INTEGER, *[self.vector] * width], result)
        name = ir.GlobalVar(f"loop{self._count}") if is_global else ir.Var("loop", signature)
        seen, known = ([*state], [i]) if is_global else ([*vectors[-2:], *state], [*counters, i])

        def leave():
            return ir.Tuple(self.values(2, seen, known, 0))

        def again():
            return name(i + 1, stop, *self.values(width, seen, known, depth))

        iteration = (
            ir.If(self._condition(known), again(), self._pick([again, leave])()) if self._pick([0, 1]) else again()
        )
        function = ir.Function([i, stop, *state], ir.If(i < stop, iteration, leave()), result)
        call = name(ir.const(0), self._pick([*counters, ir.const(3)]), *(self._pick(vectors[-4:]) for _ in state))
        if is_global:
            self.module[name] = function
        whole = call if is_global else ir.Let(name, function, call)
        return [ir.TupleGetItem(whole, i) for i in range(2)]
