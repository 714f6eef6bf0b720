"""Baton compiles deep-learning models to native code.

The names in `__all__` are the public interface; docs/reference.md describes them. So are the modules in
`_PUBLIC_MODULES`; every other one is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from baton._version import __version__
from baton.errors import BatonError

if TYPE_CHECKING:
    from baton.autodiff import value_and_grad
    from baton.compiler.compiling import compile
    from baton.embedded import export_c, export_shared_library
    from baton.formats import from_torch, load
    from baton.formats.onnx.export import save_onnx
    from baton.formats.tuning_records import TuningRecords
    from baton.formats.weights import weights, with_weights
    from baton.ir import IRModule
    from baton.offload.backends.c_source import CBackend
    from baton.offload.calibration import Calibration, calibrate
    from baton.offload.partitioning.driver import partition
    from baton.offload.pipelines.driver import pipeline
    from baton.quantization.driver import quantize
    from baton.report.quantization import QuantizationReport, quantize_and_report
    from baton.runtime import CompiledModel, load_compiled
    from baton.runtime.backends import Arithmetic, Backend, CSource, LoadContext, Subgraph, register_backend
    from baton.runtime.pipeline import Pipeline
    from baton.tuning.driver import tune

__all__ = [
    "Arithmetic",
    "Backend",
    "BatonError",
    "CBackend",
    "CSource",
    "Calibration",
    "CompiledModel",
    "IRModule",
    "LoadContext",
    "Pipeline",
    "QuantizationReport",
    "Subgraph",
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
    "tune",
    "value_and_grad",
    "weights",
    "with_weights",
]

# Loaded on first use, so that running a saved model never pays for importing the compiler or ONNX.
_HOMES = {
    "CBackend": "baton.offload.backends.c_source",
    "CSource": "baton.runtime.backends",
    "quantize": "baton.quantization.driver",
    "quantize_and_report": "baton.report.quantization",
    "QuantizationReport": "baton.report.quantization",
    "save_onnx": "baton.formats.onnx.export",
    "Arithmetic": "baton.runtime.backends",
    "Backend": "baton.runtime.backends",
    "LoadContext": "baton.runtime.backends",
    "Subgraph": "baton.runtime.backends",
    "register_backend": "baton.runtime.backends",
    "CompiledModel": "baton.runtime",
    "IRModule": "baton.ir",
    "Calibration": "baton.offload.calibration",
    "calibrate": "baton.offload.calibration",
    "compile": "baton.compiler.compiling",
    "value_and_grad": "baton.autodiff",
    "weights": "baton.formats.weights",
    "with_weights": "baton.formats.weights",
    "export_c": "baton.embedded",
    "export_shared_library": "baton.embedded",
    "from_torch": "baton.formats",
    "load": "baton.formats",
    "load_compiled": "baton.runtime",
    "partition": "baton.offload.partitioning.driver",
    "Pipeline": "baton.runtime.pipeline",
    "pipeline": "baton.offload.pipelines.driver",
    "tune": "baton.tuning.driver",
    "TuningRecords": "baton.formats.tuning_records",
}


_PUBLIC_MODULES = ("autotvm", "compat", "meta_schedule", "onnx_backend", "relay", "tvmc", "te", "topi", "vta")


def __getattr__(name: str) -> object:
    if name in _PUBLIC_MODULES:
        return import_module(f"baton.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'baton' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
