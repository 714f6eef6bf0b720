"""Traced PyTorch modules, with the arguments and results of Relay's importer."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from baton import ir
from baton.base import files
from baton.relay.backend.output_names import imported
from baton.relay.frontend._parameters import with_parameters
from baton.runtime.ndarray import NDArray


def from_pytorch(
    script_module: Any,
    input_infos: Sequence[tuple[str, Any]],
    custom_convert_map: Mapping[str, Callable[[list[Any], list[str]], Any]] | None = None,
    default_dtype: str = "float32",
    use_parser_friendly_name: bool = False,
    keep_quantized_weight: bool = False,
    export_renamed_c_graph_path: files.PathLike | None = None,
    preserve_pytorch_scopes: bool = False,
) -> tuple[ir.IRModule, dict[str, NDArray]]:
    """The module of what `torch.jit.trace` made, and its parameters, which are inputs of `main`.

    `input_infos` has `(name, shape)` or `(name, (shape, dtype))` for each argument. `custom_convert_map` takes an
    operator's name, such as "aten::relu", to a function of its arguments and their element types. Quantized modules are
    refused, and spans have the names of operators, so `keep_quantized_weight` and `preserve_pytorch_scopes` do nothing.
    """
    from baton.frontends.torch.script import from_script  # Imports torch.

    module, weights = from_script(script_module, input_infos, default_dtype, custom_convert_map)
    if export_renamed_c_graph_path:
        with files.writing(export_renamed_c_graph_path) as file:
            file.write(str(script_module.inlined_graph).encode())
    if use_parser_friendly_name:
        weights = {name.replace(".", "_"): weight for name, weight in weights.items()}
    return with_parameters(imported(module), weights)
