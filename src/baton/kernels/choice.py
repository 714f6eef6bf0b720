"""Choosing an algorithm for each matrix product and convolution: by a formula, unless a tuned config says otherwise."""

from collections.abc import Mapping, Sequence

from baton.ir import Call, Constant, Expr, TensorType
from baton.kernels.candidates import Layer, Sizes, candidates
from baton.ops.convolution import Convolution
from baton.ops.shape import reshape
from baton.ops.window import Window
from baton.target import Target

Config = Mapping[str, int | str]

_SIZES = {"vectors": (0, 1, 2, 3, 4), "block_rows": (0, 16, 32, 64, 128, 256), "chunk": (0, 64, 128, 256, 512)}
_PLAUSIBLE = 1.5  # An algorithm that the formula puts further behind the best is not worth timing.


def prepare(call: Call, target: Target, exact: bool, config: Config | None = None) -> Expr:
    """A plain matrix product or channels-last convolution as an operator that has a template.

    A knob that `config` lacks, or gives a value that is not on offer, takes its default.
    """
    config = config or {}
    sizes = Sizes(**{name: int(config[name]) for name, values in _SIZES.items() if config.get(name) in values})
    ranked = sorted(candidates(_layer(call, target), exact), key=lambda each: each.name != config.get("algorithm"))
    result = next(built for candidate in ranked if (built := candidate.build(sizes)) is not None)
    return result if result.tensor_type.rank == call.tensor_type.rank else reshape(result, call.tensor_type.shape)


def workload(call: Call) -> str:
    """The same for calls that the same config suits."""
    data, weight = call.args
    parts = [str(data.tensor_type), "constant " * isinstance(weight, Constant) + str(weight.tensor_type)]
    names = ("strides", "dilation", "padding", "groups") if isinstance(call.attrs, Convolution) else ()
    parts += [f"{name}={call.attrs[name]}" for name in names]
    return f"{call.attrs.op.name}({', '.join(parts)}) -> {call.tensor_type.dtype}"


def knobs(call: Call, target: Target, exact: bool) -> dict[str, Sequence[int | str]]:
    """The values that a search may try. The first of each is its default."""
    found = candidates(_layer(call, target), exact)
    names = [each.name for each in found if each.cycles <= _PLAUSIBLE * found[0].cycles]
    return {"algorithm": names, **({} if names == ["depthwise"] else _SIZES)}


def default_config(call: Call, target: Target, exact: bool) -> Config:
    return {name: values[0] for name, values in knobs(call, target, exact).items()}


def _layer(call: Call, target: Target) -> Layer:
    (data, weight), attrs, result = call.args, call.attrs, call.tensor_type
    if not isinstance(attrs, Convolution):
        return Layer(data, weight, result, target, attrs.out_dtype)
    window = attrs.window(weight.tensor_type.shape)
    if attrs.rank == 1:  # A signal is an image of one row.
        before, after = window.padding
        window = Window((1, *window.size), (1, *window.strides), (1, *window.dilation), (0, before, 0, after))
        data = reshape(data, (result.shape[0], 1, *data.tensor_type.shape[1:]))
        shape = (1, *weight.tensor_type.shape)
        weight = Constant(weight.value[None]) if isinstance(weight, Constant) else reshape(weight, shape)
        result = TensorType((result.shape[0], 1, *result.shape[1:]), result.dtype)
    return Layer(data, weight, result, target, attrs.out_dtype, window, attrs.groups)
