"""`baton.compile`. It imports the compiler only for a model that the cache lacks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from baton.base import target as targets
from baton.base.files import PathLike
from baton.base.precision import precision_of
from baton.export.model_cache import onnx_file
from baton.runtime import CompiledModel
from baton.runtime.inputs import checked_shapes
from baton.runtime.model import thread_count
from baton.runtime.storage import Compiled

if TYPE_CHECKING:
    from onnx import ModelProto

    from baton.compiler.tuned import Tuning
    from baton.frontends.parameters import Params
    from baton.frontends.state import Pairs
    from baton.ir import IRModule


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

    An .onnx file that has been compiled before with these arguments opens from the model cache.
    """
    machine, threads, asked = targets.parse(target), thread_count(threads), precision_of(exact, precision)

    def build() -> Compiled:
        from baton.export.compiling import build_any

        return build_any(module, machine, asked, shapes, params, signature, state, calibration, tuning)

    is_keyed = all(each is None for each in (params, signature, calibration, tuning))  # A key cannot tell these apart.
    source = onnx_file(module) if is_keyed and isinstance(state, str | dict | None) else None
    built = source.compiled(build, machine, asked, shapes=checked_shapes(shapes), state=state) if source else build()
    return CompiledModel(built, 1 if machine.scalar else threads)
