from ops.drawing import ALL, case

from baton.ops.layouts import Layout


def any_layout(d, letters):
    blocks = [f"{d.choice(1, 2, 3, 4)}{d.choice(*letters).lower()}" for _ in range(d.integer(0, 2))]
    return "".join(d.shuffled([*letters, *blocks]))


@case("layout_transform", dtypes=ALL, draws=4)
def layout_transform(d):
    source, target = any_layout(d, "NCW"), any_layout(d, "NCW")
    return d.call(d.tensor([axis.block or d.integer(5, 9) for axis in Layout(source).axes]), source, target)
