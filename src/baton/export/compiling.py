"""`baton.compile`: from a file or a module to a compiled model, by way of LLVM or of C."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from baton import frontends as formats
from baton.base import target as targets
from baton.base.errors import BatonError
from baton.base.files import PathLike
from baton.base.precision import precision_of
from baton.base.target import Target
from baton.compiler import models
from baton.compiler.options import Options
from baton.compiler.shapes import specialized_params
from baton.compiler.state import plan_state
from baton.compiler.tuned import Tuning, applying
from baton.frontends.loading import checked_shapes, fixed_shapes, load_origin, refuse_signature, with_params
from baton.frontends.parameters import Params
from baton.frontends.pinning import or_pinned
from baton.frontends.state import Pairs, declare_state
from baton.ir import IRModule
from baton.ir.signature import defaulted_inputs
from baton.ir.state import state_of, with_state
from baton.runtime import CompiledModel
from baton.runtime.model import thread_count
from baton.runtime.origin import Origin
from baton.runtime.storage import Compiled

if TYPE_CHECKING:
    from onnx import ModelProto


def compile(
    module: IRModule | PathLike | ModelProto,
    target: str = "llvm",
    threads: int | None = None,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    params: Params | None = None,
    signature: str | None = None,
    state: Pairs | None = None,
    exact: bool = False,
    precision: str = "float32",
    calibration: Any = None,
    tuning: Tuning | None = None,
) -> CompiledModel:
    """Compile a module, a model file or an ONNX model to native code.

    `target` is "llvm" for this machine, with `-mcpu=`, `-mattr=` or `-mtriple=` for another. `threads` defaults to all
    the cores that the process may use. `shapes` fixes the shapes of inputs; sizes that stay symbolic are settled on
    each run. `exact` rounds as the plain sum does, by ruling out Winograd convolution and Winograd's inner product.
    The `precision` "fast" lets products round their operands to 16 bits, except in layers that decide a size.
    `params` holds the weights that the model takes as inputs, as a dict or as the path of a file.
    `signature` names the function of a TFLite model to take in place of "serving_default".
    `state` maps inputs to the outputs that feed them on the next run, or is "auto" to pair the usual names.
    `calibration` is what `baton.calibrate` gave for a partitioned module; each back end gets its subgraphs' part.
    The `target` "c" builds what `baton.export_c` writes with the system's C compiler, to try it on this machine.
    `tuning` is what `baton.tune` gave, or the path of its records.
    """
    machine, threads, asked = targets.parse(target), thread_count(threads), precision_of(exact, precision)
    if not isinstance(module, IRModule):
        usual = partial(formats.load, module, shapes, params=params, signature=signature)
        module, shapes, params, signature = or_pinned(usual, module, shapes, params), None, None, None
    module, fixed = opened(module, shapes, params, calibration, signature, state)
    with applying(tuning) as chooser:
        built = build_model(module, Options(machine, asked).choosing(chooser), fixed, calibration)
    return CompiledModel(built, 1 if machine.scalar else threads)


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
        module, shapes, params = formats.load(module, shapes, params=params, signature=signature), None, None
    return declare_state(with_params(module, params), state), checked_shapes(shapes)


def build_model(
    module: IRModule, options: Options, shapes: Mapping[str, Sequence[int]] | None = None, calibration: Any = None
) -> Compiled:
    """`main` takes tensors, and gives a tensor or a tuple of them."""
    state = state_of(module)
    if module.origin and shapes:
        specialized_params(module["main"], shapes)  # These have to suit what the module declares.
        module, shapes = with_state(load_origin(module.origin, {**fixed_shapes(module), **shapes}), state), None
    defaults = defaulted_inputs(module["main"])
    if options.target.scalar:
        from baton.export.c import hosted

        built: Compiled = hosted.build(with_state(module, ()), shapes or {}, options, calibration)
    else:
        origin = module.origin and replace(module.origin, precision=options.precision)
        built = replace(models.build(module, options, shapes or {}, calibration), origin=origin)
    return replace(built, defaults=defaults, state=plan_state(built, state))


def build_origin(origin: Origin, target: Target, shapes: Mapping[str, Sequence[int]]) -> Compiled:
    """What a model calls for shapes that its usual program does not serve."""
    return build_model(load_origin(origin, shapes), Options(target, origin.precision))
