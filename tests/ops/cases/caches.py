from ops.drawing import ALL, FLOATS, case

from baton.ops.caches import Append, Overwrite, UpdateCache


@case("baton.append", dtypes=ALL, draws=2)
def append(d):
    old, *row = d.shape(1)
    return Append(False)(d.tensor((old, *row)), d.tensor((d.size(), *row)))


@case("baton.overwrite", "baton.update_cache", dtypes=FLOATS, draws=2, symbolic=False)
def overwrite(d):
    (old, new, batch, heads), features = d.integers(4, 1, 4), d.size()
    length, starts = old + d.integer(0, 4), d.tensor((batch, 1), "int64", low=0, high=old)
    if d.name == "baton.update_cache":
        return UpdateCache(length)(*(d.tensor((batch, heads, count, features)) for count in (old, new)), starts)
    return Overwrite(False, length)(*(d.tensor((count, batch, heads, features)) for count in (old, new)), starts)
