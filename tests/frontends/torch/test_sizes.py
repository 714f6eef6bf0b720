"""With symbolic sizes, a model gives what eager PyTorch does, or says that the export does not hold for them."""

import collections
import math

import numpy as np
import pytest
from frontends.torch.eager import Calls, check, seeded, torch

import baton
from baton.base import dims
from baton.frontends.torch.sizes import SizeConverter

F, Dim = torch.nn.functional, torch.export.Dim
Pair = collections.namedtuple("Pair", "left right")
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="tests.Pair")


def compiled(function, dim=Dim.AUTO, example=None):
    net = Calls(lambda _, x: function(x, x.shape[0]))
    example = seeded(9, 3) if example is None else example
    return baton.compile(baton.from_torch(net, (example,), dynamic_shapes={"args": ({0: dim},)})), net


@pytest.mark.parametrize(
    ("function", "right", "refused"),
    [
        (lambda x, n: x.relu() if -math.inf < n < math.inf else x, (0, 1), ()),
        (lambda x, n: x * 2 if n > 1 else x * 3, (2,), (0, 1)),
        (lambda x, n: x + 1 if n else x.sum(0), (1,), (0,)),
        (lambda x, n: F.scaled_dot_product_attention(x, x, x, is_causal=bool(n != 1)), (1, 4), ()),
        (lambda x, n: x[:, :1].squeeze(), (0, 2), (1,)),
        (lambda x, n: x[1 - n :], (3, 12), (1,)),
        (lambda x, n: x[: 1 - n], (3, 12), (1,)),
        (lambda x, n: x.topk(n // 2, 0), (0, 1, 7), ()),
        (lambda x, n: (x.amax(0), F.pad(x.T, (1, 1), "reflect")), (2,), (0, 1)),
        (lambda x, n: x[: int(n * 0.7)], (9,), (8, 10)),
        (lambda x, n: x.new_ones(math.ceil(n * 0.1 * 10)), (5, 20), (3, 7)),
        (lambda x, n: x + 1 if n**0.5 < 4 else x, (15,), (16,)),
        (lambda x, n: (x + round(n / 2), x.new_ones(math.floor(n / 49 * 49)), x + round(n / 3, 1)), (5, 7, 49), ()),
        (lambda x, n: [F.interpolate(x.T[None], None, 0.7, mode) for mode in ("nearest", "linear")], (3, 90, 100), ()),
        (lambda x, n: F.avg_pool1d(F.interpolate(x.T[None], None, 0.7), 2, 3, 0, True).tril(), (9, 13), ()),
    ],
)
def test_each_size_is_right_or_refused(function, right, refused):
    model, net = compiled(function)
    for size in right:
        check(model, net, seeded(size, 3))
    for size in refused:
        with pytest.raises(baton.BatonError):
            model.run({"args_0": seeded(size, 3)})


def test_a_branch_is_not_waived_for_agreeing_on_an_example_of_zeros():
    model, _ = compiled(lambda x, n: x * 2 if n == 1 else x * 3, Dim("n"), torch.zeros(4))
    with pytest.raises(baton.BatonError, match=r"torch\.export allowed"):
        model.run({"args_0": seeded(1)})


def test_the_least_size_of_a_range_is_checked():
    net = Calls(lambda _, x: x + 1)
    program = torch.export.export(net, (seeded(3),), dynamic_shapes={"args": ({0: Dim("n", min=2)},)})
    for model in (baton.compile(baton.from_torch(program)), compiled(lambda x, n: x, Dim.AUTO(min=2), seeded(3))[0]):
        with pytest.raises(baton.BatonError, match="to be at least 2"):
            model.run({"args_0": seeded(1)})


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_guards_find_fields_and_numbers_among_the_inputs(tmp_path):
    class Net(torch.nn.Module):
        def forward(self, pair, n):
            return pair.left.sum() + (pair.right * n if pair.right.shape[0] % 2 and n > 2 else pair.right)

    inputs = Pair(seeded(2), seeded(3)), 5
    program = torch.export.export(Net(), inputs, dynamic_shapes=(Pair(None, {0: Dim.AUTO}), Dim.AUTO))
    torch.export.save(program, tmp_path / "net.pt2")
    for model in (baton.compile(baton.from_torch(program)), baton.compile(tmp_path / "net.pt2")):
        check(model, Net(), Pair(seeded(2), seeded(5)), 3)
        for size, n in ((4, 3), (5, 2)):
            with pytest.raises(baton.BatonError, match="export"):
                model.run(dict(zip(model.input_names, (seeded(2), seeded(size), n), strict=True)))


def test_a_size_is_taken_for_a_fraction_only_where_floats_agree():
    sizes, rng, known = SizeConverter(), np.random.default_rng(0), 0
    sizes.names["n"] = n = dims.Symbol("n")
    for _ in range(150):
        text = "n"
        for _ in range(3):
            text = f"({text} {rng.choice(list('+*//'))} {rng.choice(['2', '3', '49', '0.75', '0.7', '(n / 7)'])})"
        text = f"{rng.choice(['math.floor', 'math.ceil', 'round'])}({text})"
        if bounds := sizes.bounds(f"{text} >= 0"):
            known, in_floats = known + 1, eval(f"lambda n: {text}", {"math": math})
            for value in (1, 7, 21, 49, 90, 147):
                assert dims.evaluate(bounds[0][0], {n: value}) == in_floats(value), (text, value)
    assert known > 20
