"""Compiling a model again, for a run that replaces the defaults of some inputs. See `runtime/defaults.py`."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace

import onnx

from baton.base.dtypes import Array
from baton.base.target import Target
from baton.export.compiling import build_origin
from baton.runtime import CompiledModel
from baton.runtime.origin import Origin


def compile_replacing(
    origin: Origin,
    target: Target,
    threads: int,
    shapes: Mapping[str, Sequence[int]],
    names: Container[str],
    params: Mapping[str, Array],
) -> CompiledModel:
    """The defaults with these `names` become inputs, and those in `params` other constants."""
    model = onnx.ModelProto.FromString(origin.onnx)
    for tensor in [tensor for tensor in model.graph.initializer if tensor.name in names]:
        model.graph.initializer.remove(tensor)
    for sparse in [sparse for sparse in model.graph.sparse_initializer if sparse.values.name in names]:
        model.graph.sparse_initializer.remove(sparse)
    changed = replace(origin, onnx=model.SerializeToString(), params={**origin.params, **params})
    # The model that calls it has already put strings into numbers.
    return CompiledModel(replace(build_origin(changed, target, shapes), coding=None), threads)
