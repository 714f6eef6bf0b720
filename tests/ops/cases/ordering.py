import numpy as np
from ops.drawing import ALL, case

from baton import ir
from baton.base import dtypes


@case("sort", "argsort", dtypes=ALL, draws=4)
def sort(d):
    shape = d.shape(1, 3)
    dtype = [d.choice("int32", "int64", "float32")] * (d.name == "argsort")
    return d.call(d.tensor(shape, special=True), d.axis(len(shape)), d.flag(), *dtype)


@case("topk", dtypes=ALL, draws=4)
@case("dyn.topk", draws=2)
def topk(d):
    shape, k = d.shuffled([d.size(), 150]), d.choice(0, 1, 3, 20)
    axis, ret_type = shape.index(150) - 2 * d.flag(), d.choice("both", "values", "indices")
    k = k if d.name == "topk" else ir.const(k)
    return d.call(d.tensor(shape, special=True), k, axis, ret_type, d.flag(), d.choice("int32", "int64"))


@case("searchsorted")
def searchsorted(d):
    shape = d.shape(1, 3)
    sequence = np.sort(dtypes.widen(d.array(shape, special=True))).astype(dtypes.to_numpy(d.dtype))
    values = d.tensor((*shape[:-1], d.size()) if len(shape) > 1 else d.shape(0, 2), special=True)
    return d.call(d.input(sequence), values, d.flag(), d.choice("int32", "int64"))


@case("unique", "baton.distinct", dtypes=ALL, draws=2)
def unique(d):
    return d.call(d.tensor([d.size() + 20], special=True), *[d.flag() for _ in range(2 if d.name == "unique" else 1)])


@case("argwhere", dtypes=ALL, draws=2)
def argwhere(d):
    return d.call(d.tensor(special=True))


@case("baton.coordinates", dtypes=["bool"])
def coordinates(d):
    mask = d.array()
    return d.call(d.input(mask), d.tensor((0, int(mask.sum()))))


@case("baton.compact", dtypes=["bool"])
def compact(d):
    return d.call(d.tensor(d.shape(1, 3)))


@case("baton.best_first")
def best_first(d):
    shape = d.shape(1, 3)
    return d.call(d.tensor(shape, special=True), d.input(d.rng.random(shape) < d.choice(0.05, 0.7)))
