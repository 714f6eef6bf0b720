"""Choosing the parts of each product: the cheapest in cycles, unless a tuned config says otherwise."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from baton.base.precision import Precision, allows
from baton.base.target import Target
from baton.compiler.kernels.product.layer import Candidate, Knobs, Layer
from baton.compiler.kernels.product.parts import ALGORITHMS
from baton.ir import Call, Constant, Expr
from baton.ops.convolution import Convolution
from baton.ops.shape import reshape

Config = Mapping[str, int | str]

_PARTS = ("algorithm", "microkernel", "weight_format")
_SIZES = {"vectors": (0, 1, 2, 3, 4), "block_rows": (0, 16, 32, 64, 128, 256), "chunk": (0, 64, 128, 256, 512)}
_PLAUSIBLE = 1.5  # A candidate that the formula puts further behind the best is not worth timing.
_HANDICAP = 1 / 0.95  # An algorithm that rounds more has to win by this much.


def candidates(layer: Layer, precision: Precision) -> list[Candidate]:
    """Cheapest first."""
    found = [
        candidate if algorithm.precision == "exact" else replace(candidate, cycles=candidate.cycles * _HANDICAP)
        for algorithm in ALGORITHMS.values()
        if algorithm.is_scalar == layer.target.scalar and allows(precision, algorithm.precision)
        for candidate in algorithm.candidates(layer)
    ]
    return sorted(found, key=lambda candidate: (candidate.cycles, candidate.algorithm))


def choose(call: Call, target: Target, precision: Precision, config: Config | None = None) -> Expr:
    """A plain matrix product or channels-last convolution as a `Product`.

    A knob that `config` lacks, or gives a value that is not on offer, takes its default.
    """
    config = config or {}
    sizes = Knobs(**{name: int(config[name]) for name, values in _SIZES.items() if config.get(name) in values})
    found = candidates(Layer.of(call, target), precision)
    ranked = sorted(found, key=lambda each: [getattr(each, part) != config.get(part) for part in _PARTS])
    result = next(built for candidate in ranked if (built := candidate.build(sizes)) is not None)
    return result if result.tensor_type.rank == call.tensor_type.rank else reshape(result, call.tensor_type.shape)


def workload(call: Call) -> str:
    """The same for calls that the same config suits."""
    data, weight = call.args
    kind = "constant " if isinstance(weight, Constant) else ""
    names = ("strides", "dilation", "padding", "groups") if isinstance(call.attrs, Convolution) else ()
    parts = [str(data.tensor_type), f"{kind}{weight.tensor_type}", *(f"{name}={call.attrs[name]}" for name in names)]
    return f"{call.attrs.op.name}({', '.join(parts)}) -> {call.tensor_type.dtype}"


def knobs(call: Call, target: Target, precision: Precision) -> dict[str, Sequence[int | str]]:
    """The values that a search may try. The first of each is its default."""
    found = candidates(Layer.of(call, target), precision)
    found = [each for each in found if each.cycles <= _PLAUSIBLE * found[0].cycles]
    parts = {part: list(dict.fromkeys(getattr(each, part) for each in found)) for part in _PARTS}
    sizes = {knob for name in parts["algorithm"] for knob in ALGORITHMS[name.split()[0]].knobs}
    offered = {part: names for part, names in parts.items() if part == "algorithm" or len(names) > 1}
    return {**offered, **{name: values for name, values in _SIZES.items() if name in sizes}}


def default_config(call: Call, target: Target, precision: Precision) -> Config:
    return {name: values[0] for name, values in knobs(call, target, precision).items()}
