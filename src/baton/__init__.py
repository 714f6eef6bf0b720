"""Baton compiles deep-learning models to native code.

The names in `__all__` are the public interface; docs/reference.md describes them. So are the modules in
`_PUBLIC_MODULES`; every other one is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from baton.base.errors import BatonError
from baton.base.version import __version__

if TYPE_CHECKING:
    from baton.cli.report.quantization import QuantizationReport, quantize_and_report
    from baton.compiler.tuning_records import TuningRecords
    from baton.export.c import export_c
    from baton.export.entry import compile
    from baton.export.onnx import save_onnx
    from baton.export.shared.library import export_shared_library
    from baton.frontends import from_torch, load
    from baton.frontends.weights import weights, with_weights
    from baton.inference import InferenceSession, SessionOptions
    from baton.ir import IRModule
    from baton.ir.scales import TensorScale, tensor_scales
    from baton.runtime import CompiledModel, load_compiled
    from baton.runtime.backends import Arithmetic, Backend, CSource, LoadContext, Subgraph, register_backend
    from baton.runtime.pipeline import Pipeline
    from baton.transforms.autodiff import value_and_grad
    from baton.transforms.offload.backends.c_source import CBackend
    from baton.transforms.offload.calibration import Calibration, calibrate
    from baton.transforms.offload.partitioning.partition import partition
    from baton.transforms.offload.pipelines.stages import pipeline
    from baton.transforms.quantization.quantize import quantize
    from baton.transforms.tuning.tune import tune

__all__ = [
    "Arithmetic",
    "Backend",
    "BatonError",
    "CBackend",
    "CSource",
    "Calibration",
    "CompiledModel",
    "IRModule",
    "InferenceSession",
    "LoadContext",
    "Pipeline",
    "QuantizationReport",
    "SessionOptions",
    "Subgraph",
    "TensorScale",
    "TuningRecords",
    "__version__",
    "calibrate",
    "compile",
    "export_c",
    "export_shared_library",
    "from_torch",
    "load",
    "load_compiled",
    "partition",
    "pipeline",
    "quantize",
    "quantize_and_report",
    "register_backend",
    "save_onnx",
    "tensor_scales",
    "tune",
    "value_and_grad",
    "weights",
    "with_weights",
]

# Loaded on first use, so that running a saved model never pays for importing the compiler or ONNX.
_HOMES = {
    "CBackend": "baton.transforms.offload.backends.c_source",
    "CSource": "baton.runtime.backends",
    "quantize": "baton.transforms.quantization.quantize",
    "quantize_and_report": "baton.cli.report.quantization",
    "QuantizationReport": "baton.cli.report.quantization",
    "TensorScale": "baton.ir.scales",
    "tensor_scales": "baton.ir.scales",
    "save_onnx": "baton.export.onnx",
    "Arithmetic": "baton.runtime.backends",
    "Backend": "baton.runtime.backends",
    "LoadContext": "baton.runtime.backends",
    "Subgraph": "baton.runtime.backends",
    "register_backend": "baton.runtime.backends",
    "CompiledModel": "baton.runtime",
    "IRModule": "baton.ir",
    "InferenceSession": "baton.inference",
    "SessionOptions": "baton.inference",
    "Calibration": "baton.transforms.offload.calibration",
    "calibrate": "baton.transforms.offload.calibration",
    "compile": "baton.export.entry",
    "value_and_grad": "baton.transforms.autodiff",
    "weights": "baton.frontends.weights",
    "with_weights": "baton.frontends.weights",
    "export_c": "baton.export.c",
    "export_shared_library": "baton.export.shared.library",
    "from_torch": "baton.frontends",
    "load": "baton.frontends",
    "load_compiled": "baton.runtime",
    "partition": "baton.transforms.offload.partitioning.partition",
    "Pipeline": "baton.runtime.pipeline",
    "pipeline": "baton.transforms.offload.pipelines.stages",
    "tune": "baton.transforms.tuning.tune",
    "TuningRecords": "baton.compiler.tuning_records",
}


_PUBLIC_MODULES = (
    "auto_scheduler",
    "autotvm",
    "compat",
    "meta_schedule",
    "onnx_backend",
    "relay",
    "tvmc",
    "te",
    "topi",
    "vta",
)


def __getattr__(name: str) -> object:
    if name in _PUBLIC_MODULES:
        return import_module(f"baton.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'baton' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
