"""The symbolic algebra against Python's integers."""

import itertools
import json
import operator
import random

import pytest

from baton.base import dims
from baton.base.dims import ANY, Symbol, proving

A, B = Symbol("a"), Symbol("b")
I, J = Symbol.fresh("i", 4), Symbol.fresh("j", A)  # noqa: E741
POINTS = [
    {A: a, B: b, I: i, J: j}
    for a, b, i in itertools.product((1, 2, 7), (0, 1, 12), (0, 2, 3))
    for j in {0, a // 2, a - 1}
]
DIVISIONS = [(operator.floordiv,) * 2, (operator.mod,) * 2, (dims.ceildiv, lambda a, b: -(-a // b))]
OTHERS = [(f, f) for f in (operator.add, operator.add, operator.sub, operator.mul)]
OTHERS += [(dims.minimum, min), (dims.maximum, max)]
seeds = pytest.mark.parametrize("seed", range(5))


def leaf(size):
    return size, [dims.evaluate(size, point) for point in POINTS]


def formula(rng, depth, symbols=(A, B, I, J)):
    """A size, and its values at POINTS as plain integers give them."""
    if depth == 0 or rng.random() < 0.15:
        return leaf(rng.choice([*symbols, *symbols, -3, -1, 0, 1, 2, 4, 6, 8]))
    (symbolic, plain), left = (pair := rng.choice(DIVISIONS + OTHERS)), formula(rng, depth - 1, symbols)
    divisors = [2, 3, 4, 8, 12, A, 2 * A, B + 1, A * (B + 2), dims.maximum(B, 1)]
    right = leaf(rng.choice(divisors)) if pair in DIVISIONS else formula(rng, depth - 1, symbols)
    return symbolic(left[0], right[0]), list(map(plain, left[1], right[1]))


@seeds
def test_formulas_keep_their_values_and_proofs_are_sound(seed):
    rng = random.Random(seed)
    for _ in range(120):
        size, values = formula(rng, 4)
        assert leaf(size)[1] == values, size
        assert not dims.nonnegative(size - min(values) - 1), size
        assert not dims.nonnegative(max(values) - 1 - size), size
        if (slope := dims.coefficient(size, B)) is not None:
            assert leaf(dims.substitute(size, {B: 0}) + slope * B)[1] == values, size


@seeds
def test_counterexamples_cost_no_proof(seed, monkeypatch):
    rng = random.Random(seed)
    sizes = [size - min(values) for size, values in (formula(rng, 3) for _ in range(200))]
    proved = list(map(dims.nonnegative, sizes))
    monkeypatch.setattr(proving, "is_ever_negative", lambda _: False)
    proving._prove.cache_clear()
    assert list(map(dims.nonnegative, sizes)) == proved and len(set(proved)) == 2


@seeds
def test_every_way_to_a_sum_gives_one_normal_form(seed):
    rng = random.Random(seed)
    for _ in range(40):
        (a, xs), (b, ys), (c, zs) = (formula(rng, 2) for _ in range(3))
        total = dims.dot((a, c, 1), (b, -3, 5))
        assert leaf(total)[1] == [x * y - 3 * z + 5 for x, y, z in zip(xs, ys, zs, strict=True)]
        for other in (5 + a * b - c * 3, (c * -3 + 7) + (b * a - 2)):
            assert (other, hash(other), str(other)) == (total, hash(total), str(total))
            assert dims.symbols(other) == dims.symbols(total)


@seeds
def test_json_round_trip(seed):
    rng = random.Random(seed)
    for _ in range(30):
        size, values = formula(rng, 3, (A, B))
        assert leaf(dims.from_json(json.loads(json.dumps(dims.to_json(size)))))[1] == values


@pytest.mark.parametrize("shape", [(3, 4, 5), (A, 1, 4), (2, A, B + 1)], ids=str)
def test_flatten_and_unflatten_cancel(shape):
    offset = Symbol.fresh("offset", dims.product(shape))
    assert dims.flatten(dims.unflatten(offset, shape), shape) == offset


def test_what_may_hold_is_recorded_and_what_cannot_is_refused():
    with dims.recording() as conditions:
        assert dims.same(A + A, 2 * A) and dims.at_least(A + 1, 1) and dims.same(ANY, 3)
        assert not dims.same(A, A + 1) and not dims.at_least(I, 4)
        assert dims.same(A, B)
    [condition] = conditions
    assert condition.holds({A: 2, B: 2}) and not condition.holds({A: 2, B: 3})


def test_nothing_follows_from_an_unnamed_size():
    assert all(size is ANY for size in (ANY - ANY, ANY // ANY, ANY + A, dims.maximum(ANY, 1)))
