"""From a file or a module to compiled code, by way of LLVM or of C."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from baton import frontends
from baton.base import system
from baton.base.errors import BatonError
from baton.base.files import PathLike
from baton.base.garbage import collecting_rarely
from baton.base.precision import Precision
from baton.base.progress import on_terminal
from baton.base.target import Target
from baton.compiler import models
from baton.compiler.options import Options
from baton.compiler.shapes import specialized_params
from baton.compiler.state import plan_state
from baton.compiler.tuned import Tuning, applying
from baton.frontends.loading import fixed_shapes, load_origin, refuse_signature, with_params
from baton.frontends.parameters import Params
from baton.frontends.pinning import or_pinned
from baton.frontends.state import Pairs, declare_state
from baton.ir import IRModule
from baton.ir.signature import coding_of, defaulted_inputs, metadata_of
from baton.ir.state import state_of, with_state
from baton.runtime.inputs import checked_shapes
from baton.runtime.origin import Origin
from baton.runtime.storage import Compiled

if TYPE_CHECKING:
    from onnx import ModelProto

_QUIET_SECONDS = 2  # A compile that takes longer shows its progress.
_WORTH_RETURNING = 4 << 20  # Bytes of weights.


@collecting_rarely()
def build_any(
    module: IRModule | PathLike | ModelProto,
    machine: Target,
    precision: Precision,
    shapes: Mapping[str, Sequence[int]] | None = None,
    params: Params | None = None,
    signature: str | None = None,
    state: Pairs | None = None,
    calibration: Any = None,
    tuning: Tuning | None = None,
) -> Compiled:
    """The arguments are those of `baton.compile`."""
    with on_terminal(_QUIET_SECONDS) as progress:
        if not isinstance(module, IRModule):
            usual = partial(frontends.load, module, shapes, params=params, signature=signature)
            module, shapes, params, signature = or_pinned(usual, module, shapes, params), None, None, None
        module, fixed = opened(module, shapes, params, calibration, signature, state)
        with applying(tuning) as chooser:
            built = build_model(module, Options(machine, precision, progress).choosing(chooser), fixed, calibration)
    del module
    if built.weight_bytes >= _WORTH_RETURNING:
        system.return_free_memory()
    return built


def opened(
    module: IRModule | PathLike | ModelProto,
    shapes: Mapping[str, Sequence[int]] | None,
    params: Params | None,
    calibration: Any,
    signature: str | None = None,
    state: Pairs | None = None,
) -> tuple[IRModule, Mapping[str, Sequence[int]]]:
    """What a user gives to be compiled as a module that holds its weights, and the shapes that are yet to be fixed."""
    if calibration is not None and not hasattr(calibration, "subgraphs"):
        raise BatonError(f"calibration must be a baton.Calibration, not {type(calibration).__name__}")
    if isinstance(module, IRModule):
        refuse_signature(signature)
    else:
        module, shapes, params = frontends.load(module, shapes, params=params, signature=signature), None, None
    return declare_state(with_params(module, params), state), checked_shapes(shapes)


def build_model(
    module: IRModule, options: Options, shapes: Mapping[str, Sequence[int]] | None = None, calibration: Any = None
) -> Compiled:
    """`main` takes tensors, and gives a tensor or a tuple of them."""
    state = state_of(module)
    if module.origin and shapes:
        specialized_params(module["main"], shapes)  # These have to suit what the module declares.
        module, shapes = with_state(load_origin(module.origin, {**fixed_shapes(module), **shapes}), state), None
    defaults, metadata = defaulted_inputs(module["main"]), metadata_of(module["main"])
    if options.target.scalar:
        from baton.export.c import hosted

        built: Compiled = hosted.build(with_state(module, ()), shapes or {}, options, calibration)
    else:
        origin = module.origin and replace(module.origin, precision=options.precision)
        built = replace(models.build(module, options, shapes or {}, calibration), origin=origin)
    built = replace(built, defaults=defaults, metadata=metadata, coding=coding_of(module["main"]))
    return replace(built, state=plan_state(built, state))


def build_origin(origin: Origin, target: Target, shapes: Mapping[str, Sequence[int]]) -> Compiled:
    """What a model calls for shapes that its usual program does not serve."""
    return build_model(load_origin(origin, shapes), Options(target, origin.precision))
