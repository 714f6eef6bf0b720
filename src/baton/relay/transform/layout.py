"""Passes that change layouts and precision, or apply the user's rules for an operator."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

from baton.base import dtypes
from baton.base.errors import BatonError
from baton.ir import Call, IRModule
from baton.ops.convolution import Conv2D
from baton.relay.passes.convert_layout import alter_layouts, convert_layouts
from baton.relay.passes.legalize import legalize
from baton.relay.passes.mixed_precision import Missing, to_mixed_precision
from baton.relay.transform import infer_layout_utils, mixed_precision
from baton.relay.transform.context import PassContext
from baton.relay.transform.manager import FunctionPass, ModulePass, on_functions, on_module

__all__ = [
    "AlterOpLayout",
    "ConvertLayout",
    "LayoutConfig",
    "Legalize",
    "ToMixedPrecision",
    "infer_layout_utils",
    "mixed_precision",
]


def Legalize(legalize_map_attr_name: str = "FTVMLegalize") -> FunctionPass:
    """Replace each call by what its operator's `rule(attrs, inputs, types)` returns, unless that is None."""
    return on_functions("Legalize", 1, lambda function, _: legalize(function, legalize_map_attr_name))


def AlterOpLayout() -> FunctionPass:
    """Apply each operator's `rule(attrs, inputs, tinfos, out_type)`, and add the transforms that its layouts need."""
    return on_functions("AlterOpLayout", 3, lambda function, _: alter_layouts(function))


class LayoutConfig:
    """Inside `with`, `ConvertLayout` passes over the calls of `nn.conv2d` with these numbers, counted from 0."""

    current: ClassVar[LayoutConfig | None] = None

    def __init__(self, skip_layers: Iterable[int] | None = None) -> None:
        self.skip_layers, self.skip_counter = list(skip_layers or ()), 0
        self._outer: LayoutConfig | None = None

    def check_skip(self) -> bool:
        """Whether to leave the next layer."""
        self.skip_counter += 1
        return self.skip_counter - 1 in self.skip_layers

    def reset(self) -> None:
        self.skip_layers, self.skip_counter = [], 0

    def __enter__(self) -> LayoutConfig:
        self._outer, LayoutConfig.current, self.skip_counter = LayoutConfig.current, self, 0
        return self

    def __exit__(self, *_: object) -> None:
        LayoutConfig.current = self._outer


def _is_skipped(call: Call) -> bool:
    return isinstance(call.attrs, Conv2D) and LayoutConfig.current is not None and LayoutConfig.current.check_skip()


def ConvertLayout(desired_layouts: Mapping[str, Sequence[str]]) -> FunctionPass:
    """Give operators other layouts, as in `{"nn.conv2d": ["NHWC", "default"]}`: the data's, and then the kernel's.

    The operators that follow take on the new layout where they can. Parameters and results keep theirs.
    """
    example = 'such as {"nn.conv2d": ["NHWC", "default"]}'
    if not isinstance(desired_layouts, Mapping):
        raise BatonError(f"ConvertLayout takes a dictionary {example}, not {desired_layouts!r}")
    for name, layouts in desired_layouts.items():
        if isinstance(layouts, str) or not isinstance(layouts, Sequence) or not layouts or layouts[0] == "default":
            raise BatonError(f"{name} needs a list that starts with its data's layout, {example}, not {layouts!r}")
    desired = {name: [str(layout) for layout in layouts] for name, layouts in desired_layouts.items()}
    result = on_functions("ConvertLayout", 3, lambda function, _: convert_layouts(function, desired, _is_skipped))
    result.info = replace(result.info, required=("InferType", "CanonicalizeOps"))
    return result


def ToMixedPrecision(mixed_precision_type: str = "float16", missing_op_mode: int = 1) -> ModulePass:
    """Compute in `mixed_precision_type` where the rules in `mixed_precision` allow it. Parameters keep their types.

    Results do so only with the option "relay.ToMixedPrecision.keep_orig_output_dtype". An operator without a rule is an
    error (`missing_op_mode` 0), a warning (1), or neither (2).
    """
    if mixed_precision_type not in dtypes.FLOATS:
        raise BatonError(f"mixed_precision_type is {mixed_precision_type!r}; pass one of {', '.join(dtypes.FLOATS)}")
    if missing_op_mode not in list(Missing):
        raise ValueError(f"missing_op_mode is {missing_op_mode!r}, and must be 0, 1 or 2")

    def change(mod: IRModule) -> IRModule:
        keep = bool(PassContext.current().config.get("relay.ToMixedPrecision.keep_orig_output_dtype"))
        return to_mixed_precision(mod, mixed_precision_type, Missing(missing_op_mode), keep_result_types=keep)

    return on_module("ToMixedPrecision", 0, change)
