"""Checking a model's C: it is built with a `main` that calls it as firmware does, run here, and compared."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from baton.base import dtypes, files
from baton.base.dtypes import Array
from baton.base.errors import BatonError, UnsupportedError
from baton.ir import Function, IRModule
from baton.relay import build_module
from baton.relay.backend import Executor, Runtime
from baton.relay.backend.aot import AotModule, library_of
from baton.relay.backend.host_test import HostTest
from baton.relay.backend.library_format import Library
from baton.relay.backend.output_names import output_names
from baton.relay.backend.preparation import as_module
from baton.relay.frontend import from_tflite
from baton.runtime.artifact import TensorSpec
from baton.runtime.inputs import gather, solve
from baton.te.ignored import warn_ignored

__all__ = [
    "AOT_DEFAULT_RUNNER",
    "AOTCompiledTestModel",
    "AOTDataLinkage",
    "AOTTestModel",
    "AOTTestRunner",
    "compile_and_run",
    "compile_models",
    "convert_to_relay",
    "create_relay_module_and_inputs_from_tflite_file",
    "generate_ref_data",
    "get_dtype_range",
    "run_and_check",
]

_FLOAT_TOLERANCE = 1e-3
_NoEffect = object  # Marks the options that change neither the code nor what is checked.


class MismatchError(BatonError, AssertionError):
    """The C gives other outputs than those that are expected."""


class AOTTestModel(NamedTuple):
    """Without `output_tolerance`, integers must be equal, and floats may be 0.001 off."""

    module: IRModule | Function
    inputs: Mapping[str, Any]
    outputs: Mapping[str, Any]
    output_tolerance: float | None = None
    name: str = "default"
    params: Mapping[str, Any] | None = None
    extra_memory_in_bytes: int = 0


class AOTCompiledTestModel(NamedTuple):
    model: AOTTestModel
    executor_factory: Any


class AOTDataLinkage(NamedTuple):
    section: str
    alignment: int


class AOTTestRunner(NamedTuple):
    """`prologue` and `epilogue` are C, for the start and the end of `main`. The one `makefile` is this machine's."""

    makefile: str = "default"
    prologue: str = ""
    epilogue: str = ""
    includes: Sequence[str] = ()
    parameters: Mapping[str, str] = {}
    pass_config: Mapping[str, Any] = {}


AOT_DEFAULT_RUNNER = AOTTestRunner()


def get_dtype_range(dtype: str) -> tuple[float, float]:
    name = dtypes.name_of(dtype)
    return dtypes.lowest_finite(name), -dtypes.lowest_finite(name) if name in dtypes.FLOATS else dtypes.highest(name)


def generate_ref_data(
    mod: IRModule | Function,
    input_data: Mapping[str, Any],
    params: Mapping[str, Any] | None = None,
    target: Any = "llvm",
) -> dict[str, Array]:
    """The outputs by name, from the LLVM code."""
    executor = AotModule(build_module.build(mod, target, params=params)["default"]())
    executor.run(**input_data)
    outputs = [executor.get_output(number).numpy() for number in range(executor.get_num_outputs())]
    return dict(zip(output_names(as_module(mod)["main"], len(outputs)), outputs, strict=True))


def convert_to_relay(tflite_model_buf: bytes, bind_params_by_name: bool = True) -> tuple[IRModule, dict[str, Any]]:
    module, params = from_tflite(tflite_model_buf)
    if bind_params_by_name:
        module["main"] = build_module.bind_params_by_name(module["main"], params)
    return module, params


def create_relay_module_and_inputs_from_tflite_file(
    tflite_model_file: files.PathLike, bind_params_by_name: bool = True
) -> tuple[IRModule, dict[str, Array], dict[str, Any]]:
    """The module, random inputs and the parameters."""
    with files.reading(tflite_model_file) as file:
        module, params = convert_to_relay(file.read(), bind_params_by_name)
    random, inputs = np.random.default_rng(0), {}
    for param in (param for param in module["main"].params if param.name_hint not in params):
        type_ = param.tensor_type
        low, high = (-1, 1) if type_.dtype in dtypes.FLOATS else get_dtype_range(type_.dtype)
        inputs[param.name_hint] = random.uniform(low, high, type_.concrete_shape).astype(type_.dtype)
    return module, inputs, params


def compile_models(
    models: AOTTestModel | Sequence[AOTTestModel],
    interface_api: str,
    use_unpacked_api: bool,
    workspace_byte_alignment: int = 8,
    constant_byte_alignment: int = 8,
    enable_op_fusion: bool = True,
    pass_config: object = None,
    use_runtime_executor: _NoEffect = True,
    target: Any = "c",
    workspace_memory_pools: None = None,
    constant_memory_pools: None = None,
    schedule_name: str | None = None,
    runtime: Runtime | None = None,
) -> list[AOTCompiledTestModel]:
    warn_ignored(
        "Baton chooses its own fusion, passes and schedules",
        enable_op_fusion=not enable_op_fusion,
        pass_config=pass_config,
        schedule_name=schedule_name,
    )
    options = {"interface-api": interface_api, "unpacked-api": use_unpacked_api}
    options |= {
        "workspace-byte-alignment": workspace_byte_alignment,
        "constant-byte-alignment": constant_byte_alignment,
    }
    choices = Executor("aot", options), runtime or Runtime("crt"), workspace_memory_pools, constant_memory_pools
    return [
        AOTCompiledTestModel(model, build_module.build(model.module, target, None, *choices, model.params, model.name))
        for model in ([models] if isinstance(models, AOTTestModel) else models)
    ]


def run_and_check(
    models: Sequence[AOTCompiledTestModel],
    runner: AOTTestRunner,
    interface_api: str,
    debug_calculated_workspaces: bool = False,
    workspace_byte_alignment: _NoEffect = 8,
    constant_byte_alignment: _NoEffect = 8,
    data_linkage: object = None,
    test_dir: files.PathLike | None = None,
    verbose: bool = False,
    use_workspace_io: bool = False,
    debug_last_error: _NoEffect = False,
    checker: Callable[[str], object] | None = None,
    print_output_on_mismatch: _NoEffect = False,
) -> bool:
    """Link the models into one program, and raise unless it gives their `outputs`. The files stay in `test_dir`.

    `checker` is called with the folder that holds them.
    """
    if runner.makefile != "default":
        raise UnsupportedError(
            f"the runner's makefile is {runner.makefile!r}, and Baton runs the C on this machine only"
        )
    warn_ignored(
        "the test program lays out its own memory",
        debug_calculated_workspaces=debug_calculated_workspaces,
        data_linkage=data_linkage,
        use_workspace_io=use_workspace_io,
    )
    libraries = [library_of(each.executor_factory) for each in models]
    inputs = b"".join(_input_bytes(each.model, library) for each, library in zip(models, libraries, strict=True))
    with tempfile.TemporaryDirectory(prefix="baton-") as temporary:
        folder = Path(test_dir or temporary, "test").absolute()
        results, log = HostTest(libraries, runner.includes, runner.prologue, runner.epilogue).run(inputs, folder)
        if verbose:
            print(log, end="")
        for each, library, outputs in zip(models, libraries, results, strict=True):
            _compare(each.model, library, outputs)
        if checker:
            checker(str(folder))
    return True


def compile_and_run(
    models: AOTTestModel | Sequence[AOTTestModel],
    runner: AOTTestRunner,
    interface_api: str,
    use_unpacked_api: bool,
    debug_calculated_workspaces: bool = False,
    workspace_byte_alignment: int = 8,
    constant_byte_alignment: int = 8,
    enable_op_fusion: bool = True,
    data_linkage: object = None,
    use_runtime_executor: _NoEffect = True,
    target: Any = "c",
    target_opts: object = None,
    test_dir: files.PathLike | None = None,
    verbose: bool = False,
    schedule_name: str | None = None,
    debug_last_error: _NoEffect = False,
    checker: Callable[[str], object] | None = None,
    print_output_on_mismatch: _NoEffect = False,
    runtime: Runtime | None = None,
) -> bool:
    """`compile_models`, and then `run_and_check`."""
    alignments = workspace_byte_alignment, constant_byte_alignment
    warn_ignored("give the options in the target itself", target_opts=target_opts)
    compiled = compile_models(
        models,
        interface_api,
        use_unpacked_api,
        *alignments,
        enable_op_fusion,
        target=target,
        schedule_name=schedule_name,
        runtime=runtime,
    )
    checks = debug_calculated_workspaces, *alignments, data_linkage
    return run_and_check(compiled, runner, interface_api, *checks, test_dir, verbose, checker=checker)


def _input_bytes(model: AOTTestModel, library: Library) -> bytes:
    specs = [TensorSpec(port.name, port.shape, port.dtype) for port in library.code.inputs]
    arrays = gather(specs, {name: x for name, x in model.inputs.items() if name not in (model.params or {})})
    solve(specs, [array.shape for array in arrays])
    return b"".join(array.tobytes() for array in arrays)


def _compare(model: AOTTestModel, library: Library, results: Sequence[bytes]) -> None:
    """The expected outputs go by name if they have the model's names, and otherwise by order."""
    if len(model.outputs) != len(results):
        raise MismatchError(
            f"the model {model.name!r} has {len(results)} outputs, and {len(model.outputs)} are expected"
        )
    order = library.output_names if model.outputs.keys() == set(library.output_names) else list(model.outputs)
    for name, port, result in zip(order, library.code.outputs, results, strict=True):
        actual, expected = np.frombuffer(result, dtypes.to_numpy(port.dtype)), np.ravel(model.outputs[name])
        if actual.size != expected.size:
            raise MismatchError(f"output {name!r} has {actual.size} elements, and {expected.size} are expected")
        if (wrong := np.flatnonzero(~_is_close(actual, expected, model.output_tolerance))).size:
            raise MismatchError(
                f"output {name!r} of the model {model.name!r} is wrong in {wrong.size} of {actual.size} elements: "
                f"element {wrong[0]} is {actual[wrong[0]]}, and {expected[wrong[0]]} is expected"
            )


def _is_close(actual: Array, expected: Array, tolerance: float | None) -> Array:
    if actual.dtype.name not in dtypes.FLOATS and not tolerance:
        return np.asarray(actual == expected)  # A float64 does not hold every int64.
    allowed = _FLOAT_TOLERANCE if tolerance is None else tolerance
    return np.asarray(np.isclose(actual.astype(float), expected.astype(float), rtol=0, atol=allowed, equal_nan=True))
