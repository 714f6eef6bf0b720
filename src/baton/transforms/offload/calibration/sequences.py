"""Samples for a model with state. They are a sequence in time, so each gets the state that the ones before it left."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from baton import ir
from baton.base import dims, target
from baton.base.dims import ANY
from baton.base.dtypes import Array
from baton.base.progress import quiet
from baton.compiler.models import plan_model
from baton.compiler.options import Options
from baton.compiler.state import plan_state
from baton.export.compiling import build_model
from baton.ir import IRModule
from baton.ir.signature import input_specs, output_specs
from baton.ir.state import given_specs, grows, state_of, with_state
from baton.runtime import CompiledModel
from baton.runtime.inputs import solve
from baton.transforms.offload.calibration.probing import on_host
from baton.transforms.offload.calibration.samples import Samples, blaming, read

Inputs = Mapping[str, Array]


def with_state_values(module: IRModule, samples: Samples, threads: int | None) -> Samples:
    """Samples for `main` as a pure function. Those that bring their own state stay as they are.

    A state that grows, such as a language model's cache, is empty for each sample: those are separate texts.
    """
    if not (state := state_of(module)) or isinstance(samples, Mapping):
        return samples
    if not isinstance(samples, str | os.PathLike) and isinstance(samples, Iterable):
        first = list(itertools.islice(rest := iter(samples), 1))
        samples = itertools.chain(first, rest)
        if first and isinstance(first[0], Mapping) and all(each.input in first[0] for each in state):
            return samples
    specs = given_specs(module)
    names = [spec.name for spec in specs]
    sequence = (dict(zip(names, arrays, strict=True)) for _, arrays in read(samples, specs, quiet))
    pairs = (each.check(input_specs(module["main"]), output_specs(module["main"])) for each in state)
    is_growing = any(ANY in new.shape or any(map(grows, old.shape, new.shape)) for old, new in pairs)
    return unrolled(module, sequence, threads, carries=not is_growing)


def unrolled(
    module: IRModule, sequence: Iterable[Inputs], threads: int | None, carries: bool = True
) -> Iterator[Inputs]:
    """Each call's inputs, with the state that it finds. That starts afresh where a size such as the batch changes."""
    pure, options = ir.infer_types(with_state(module, ()).map_functions(on_host)), Options(target.host())
    built = build_model(pure, options) if carries else plan_model(pure, options, {})[0]
    plan, model = plan_state(built, state_of(module)), CompiledModel(built, threads) if carries else None
    specs = [spec for spec in built.inputs if all(spec.name != each.input for each in plan)]
    values, started = dict[str, Array](), None
    for number, inputs in enumerate(sequence):
        sizes = solve(specs, [inputs[spec.name].shape for spec in specs])
        if (shapes := [tuple(dims.evaluate(size, sizes) for size in each.start) for each in plan]) != started:
            starts = zip(plan, started := shapes, strict=True)
            values = {each.input: np.full(shape, each.initial, each.initial.dtype) for each, shape in starts}
        yield (every := {**inputs, **values})
        if model:
            with blaming(f"sample {number}"):
                outputs = model.run(every)
            values = {each.input: outputs[each.output] for each in plan}
