import pytest
from hypothesis import given
from hypothesis import strategies as st

from baton.base import dims
from baton.base.dims import Condition, Symbol

n, m = Symbol("n"), Symbol("m")


def broadcasts(a, b):
    return Condition((a - 1) * (a - b), "==", 0)


@pytest.mark.parametrize(
    ("condition", "sizes", "words"),
    [
        (broadcasts(dims.minimum(n, 512), n), {n: 600}, "n to be at most 512"),
        (broadcasts(dims.minimum(n, 512), n), {}, "n to be at most 512"),
        (broadcasts(n, 1000), {n: 3}, "n to be 1 or 1000"),
        (Condition(3 * n, "==", 3000), {}, "n to be 1000"),
        (Condition(n // 2, ">=", 3), {n: 2}, "n to be at least 6"),
        (Condition(n, ">=", 1), {n: 0}, "n to be at least 1"),
        (Condition(n % 32, "==", 0), {n: 500}, "n to be a multiple of 32"),
        (Condition(n % 32, "==", 1), {n: 500}, "n to be another size, such as 481 or 513"),
        (Condition(n, "==", m + 1), {n: 1, m: 5}, "n == m + 1"),
        (Condition(n * m, "==", 12), {n: 5, m: 4}, "n to be 3"),
        (broadcasts(n, m), {n: 3, m: 4}, "m to be 3, or n to be 1 or 4"),
    ],
)
def test_conditions_in_words(condition, sizes, words):
    assert dims.in_words(condition, sizes) == words


def test_several_conditions_make_one_range():
    conditions = [Condition(n, ">=", 64), Condition(n // 2, ">=", 96), Condition(dims.minimum(n, 512), "==", n)]
    assert dims.allowed_sizes(conditions, n, {}) == "from 192 to 512"


@given(st.integers(2, 10**6), st.integers(1, 9))
def test_a_bound_is_exact(most, stride):
    condition = Condition(dims.minimum(n // stride, most), "==", n // stride)
    assert dims.in_words(condition) == f"n to be at most {most * stride + stride - 1}"
