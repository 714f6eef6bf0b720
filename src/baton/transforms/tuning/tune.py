"""Tuning a model from start to finish, within a budget of time."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import ArrayLike

from baton import ir
from baton.base import cluster
from baton.base import target as targets
from baton.base.dims import Symbol
from baton.base.dtypes import Array
from baton.base.errors import BatonError, UnsupportedError, warn
from baton.base.files import PathLike
from baton.base.precision import precision_of
from baton.base.progress import Progress, quiet
from baton.compiler import models
from baton.compiler.tuning_records import TuningRecords, recording
from baton.frontends.loading import as_module
from baton.frontends.parameters import Params
from baton.ir import IRModule
from baton.ir.signature import input_specs
from baton.ir.state import state_of, with_state
from baton.runtime.inputs import gather, solve
from baton.runtime.model import thread_count
from baton.transforms.offload.calibration.sequences import with_state_values
from baton.transforms.tuning import remote
from baton.transforms.tuning.layer import random_array
from baton.transforms.tuning.processes import Measurer, Processes
from baton.transforms.tuning.run import Budget, OutOfTime, Run

if TYPE_CHECKING:
    from onnx import ModelProto

_USUAL_LENGTH = 128  # For a size that is open, and is not the batch.
_MOST_PROCESSES = 4  # Timing is serial, so more would mostly wait.


def tune(
    module: IRModule | PathLike | ModelProto,
    seconds: float = 60,
    *,
    output: PathLike | None = None,
    target: str = "llvm",
    threads: int | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    params: Params | None = None,
    signature: str | None = None,
    exact: bool = False,
    precision: str = "float32",
    inputs: Mapping[str, ArrayLike] | None = None,
    timeout: float = 20,
    scheduler: Any = None,
    progress: Progress | None = None,
) -> TuningRecords:
    """Search for faster configs of a model's layers for `seconds`, and give the records for `baton.compile`.

    Records are appended to the file `output` as they come, and a run resumes from those that it already holds.
    `inputs` is an example, at whose sizes the symbolic layers are measured. A candidate gets `timeout` seconds.
    `scheduler` is the address of a Dask scheduler, or a client, whose workers are to do the measuring.
    `target`, `threads`, `shapes`, `params`, `signature`, `exact` and `precision` are as in `baton.compile`, and
    `progress` as in `calibrate`.
    """
    budget = Budget(_duration("seconds", seconds), progress or quiet)
    machine, threads, timeout = targets.parse(target), thread_count(threads), _duration("timeout", timeout)
    asked = precision_of(exact, precision)
    if machine.scalar:
        raise UnsupportedError("the target 'c' has nothing to tune: its kernels have no knobs")
    if scheduler is None and (reason := targets.incompatibility(machine)):
        raise BatonError(f"code for this target cannot be timed here: {reason}; name a scheduler whose workers can")
    records = list(TuningRecords.load(output)) if output is not None and Path(output).is_file() else []
    with ExitStack() as stack:
        measurer: Measurer
        if scheduler is None:  # The processes start up while the model is read.
            width = min(targets.available_cores(), _MOST_PROCESSES)
            measurer = stack.enter_context(closing(Processes(width, timeout)))
        else:
            measurer = remote.Cluster(stack.enter_context(cluster.connected(scheduler)), machine, timeout)
        module = ir.infer_types(as_module(module, shapes, params, signature))
        if inputs is not None and state_of(module):
            [inputs] = cast(Iterable[Any], with_state_values(module, [inputs], threads))
        module = with_state(module, ())
        example, sizes = _example(module, inputs)
        # Made-up inputs could keep a loop going for ever.
        confirmable = remote.suits(targets.host(), machine) or scheduler is None
        confirmable &= inputs is not None or models.plain_graph(module, {}) is not None
        write = stack.enter_context(recording(output)) if output is not None else None
        run = Run(module, records, write, budget, example if confirmable else None)
        try:
            run.start(machine, asked, threads, sizes)
            run.finish(measurer)
        except OutOfTime:
            pass
        except remote.ClusterLost as error:  # What has been measured is still good.
            run.complaint = f"tuning stopped early: {error}"
        if run.complaint:
            warn(run.complaint)
    return TuningRecords(records)


def _duration(name: str, value: object) -> float:
    if not isinstance(value, Real) or isinstance(value, bool) or not 0 < float(value) < math.inf:
        raise BatonError(f"{name} must be a positive number, not {value!r}")
    return float(value)


def _example(module: IRModule, inputs: Mapping[str, ArrayLike] | None) -> tuple[dict[str, Array], dict[Symbol, int]]:
    """Inputs for the whole model, and its symbolic sizes in them."""
    specs = input_specs(module["main"])
    if inputs is not None:
        arrays = gather(specs, inputs)
    else:
        leading = {spec.shape[0] for spec in specs if spec.shape}
        open_sizes = [size for spec in specs for size in spec.shape if not isinstance(size, int)]
        guesses = {size: 1 if size in leading else _USUAL_LENGTH for size in open_sizes}
        if guesses:
            advice = "for other sizes give an example (`inputs`, --inputs), or fix them (`shapes`, --input-shapes)"
            listed = ", ".join(f"{size} = {guess}" for size, guess in guesses.items())
            warn(f"layers are measured with {listed}; {advice}")
        random = np.random.default_rng(0)
        shapes = ([size if isinstance(size, int) else guesses[size] for size in spec.shape] for spec in specs)
        arrays = [random_array(random, shape, spec.dtype, 2) for shape, spec in zip(shapes, specs, strict=True)]
    return {spec.name: x for spec, x in zip(specs, arrays, strict=True)}, solve(specs, [x.shape for x in arrays])
