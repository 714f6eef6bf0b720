"""`tvm.testing.aot`, with the two earlier forms of `compile_and_run`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from baton.ir import Function, IRModule
from baton.relay.backend.preparation import as_module
from baton.relay.testing import aot as _current
from baton.relay.testing.aot import (
    AOT_DEFAULT_RUNNER,
    AOTCompiledTestModel,
    AOTDataLinkage,
    AOTTestModel,
    AOTTestRunner,
    compile_models,
    convert_to_relay,
    create_relay_module_and_inputs_from_tflite_file,
    generate_ref_data,
    get_dtype_range,
    run_and_check,
)


def compile_and_run(*args: Any, **kwargs: Any) -> bool:
    is_earlier = bool(args) and isinstance(args[0], Function | IRModule)
    return _earlier(*args, **kwargs) if is_earlier else _current.compile_and_run(*args, **kwargs)


def _earlier(
    mod: Function | IRModule,
    inputs: Mapping[str, Any] | Sequence[Any],
    outputs: Mapping[str, Any] | Sequence[Any],
    interface_api: str,
    use_unpacked_api: bool = False,
    use_calculated_workspaces: bool = True,
    params: Mapping[str, Any] | None = None,
    **options: Any,
) -> bool:
    """In the earliest, the target's options stand where the interface does, and there is no `use_unpacked_api`."""
    if interface_api not in ("c", "packed"):
        interface_api, use_unpacked_api = "packed", bool(re.search(r"unpacked-api(?!=0)", interface_api))
    if not isinstance(inputs, Mapping):
        names = [param.name_hint for param in as_module(mod)["main"].params if param.name_hint not in (params or {})]
        inputs = dict(zip(names, inputs, strict=False))
    expected = outputs if isinstance(outputs, Mapping) else {f"output{n}": array for n, array in enumerate(outputs)}
    model = AOTTestModel(mod, inputs, expected, params=params)
    return _current.compile_and_run(model, AOT_DEFAULT_RUNNER, interface_api, use_unpacked_api, **options)
