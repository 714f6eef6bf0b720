"""Compiling an ONNX model whose sizes are left open, though it can be imported only with them fixed."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from baton import ir
from baton.base import dims
from baton.base.errors import BatonError, FormatError, OpenSizeError, TypeCheckError
from baton.frontends.inputs import Shapes
from baton.frontends.loading import load
from baton.frontends.parameters import Params, arrays
from baton.ops.assumption import Assume, keep_conditions
from baton.ops.shape import reshape
from baton.runtime.inputs import checked_shapes
from baton.runtime.origin import Origin

_SAMPLES = (1, 64, 0)  # The size at which ranks change, one that windows fit into, and the last resort.


def or_pinned(
    usual: Callable[[], ir.IRModule], model: Any, shapes: Shapes | None, params: Params | None
) -> ir.IRModule:
    """What `usual` loads, or else a module for one sample of the open sizes, whose origin serves all others."""
    try:
        return usual()
    except (FormatError, OpenSizeError, TypeCheckError):
        with suppress(BatonError, ValueError):
            if module := _pinned(model, checked_shapes(shapes), params):
                return module
        raise


def _pinned(model: Any, shapes: Shapes, params: Params | None) -> ir.IRModule | None:
    import onnx

    from baton.frontends.onnx import graph, read

    proto = read(model) if isinstance(model, str | os.PathLike) else model
    if not isinstance(proto, onnx.ModelProto):
        return None
    weights = {} if params is None else arrays(params)
    declared = graph.ModelImport(proto, "the model").plan.inputs
    bound = {value.name: weights[value.name].shape for value in declared if value.name in weights}
    specs = {spec.name: spec for spec in graph.input_specs(declared, shapes, None, bound)}
    symbols = tuple(dict.fromkeys(size for spec in specs.values() for size in spec.shape if not isinstance(size, int)))
    for sample in _SAMPLES if symbols else ():
        fixed = {name: [n if isinstance(n, int) else sample for n in spec.shape] for name, spec in specs.items()}
        with suppress(BatonError):
            main = load(proto, fixed, params=weights)["main"]
            inputs = [
                ir.Var(p.name_hint, ir.TensorType(specs[p.name_hint].shape, p.tensor_type.dtype)) for p in main.params
            ]
            body = main(*(reshape(x, p.tensor_type.shape) for x, p in zip(inputs, main.params, strict=True)))
            body.remember_type(main.body.checked_type)
            samples: dims.Shape = (sample,) * len(symbols)
            body = keep_conditions(body, [Assume(symbols + samples, samples + symbols)(inputs[0])])
            module = ir.IRModule({"main": ir.Function(inputs, body, attrs=main.attrs)})
            module.origin = Origin(proto.SerializeToString(), weights)
            return module
    return None
