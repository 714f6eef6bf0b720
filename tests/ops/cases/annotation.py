from ops.drawing import case

_ATTRIBUTES = {"annotation.compiler_begin": ["x"], "annotation.compiler_end": ["x"], "annotation.cast_hint": ["int8"]}


@case("annotation.stop_fusion", draws=2)
@case("annotation.checkpoint", "annotation.bitpack_start", "annotation.bitpack_end", *_ATTRIBUTES, draws=1)
@case("on_device", "device_copy", "debug", "baton.detach", draws=1)
def identity(d):
    x = d.tensor([5])
    return d.call(x + x, *_ATTRIBUTES.get(d.name, ())) * x


@case("baton.assume", draws=1)
def assume(d):
    x = d.tensor([5])
    return d.call(x + x, (5,), (2,)) * x


@case("baton.after", draws=1)
def after(d):
    return d.call(d.tensor(), d.tensor(()))
