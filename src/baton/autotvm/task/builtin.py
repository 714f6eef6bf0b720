"""Baton's own templates as AutoTVM tasks. Their arguments are those of TVM's, and always channels-first."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from baton import ir
from baton.autotvm.task.space import ConfigSpace
from baton.base.errors import BatonError
from baton.compiler.kernels.product.choice import Config
from baton.ir import Call, Op
from baton.ops.convolution import Convolution
from baton.ops.layouts import convert_shape
from baton.ops.matmul import BatchMatmul
from baton.ops.window import channels_last, spatial_letters
from baton.transforms.tuning.layer import LayerSpec, OperandSpec
from baton.transforms.tuning.tasks import Task

Workload = tuple[Any, ...]

# A weight that is not a constant is packed on every run, which makes for another task.
_NAME = re.compile(r"(?:(?:depthwise_|group_)?conv(?P<rank>[123])d|dense|batch_matmul)(?P<unpacked>_nopack)?\.baton")


def is_built_in(task_name: str) -> bool:
    return bool(_NAME.fullmatch(task_name))


def workload_of(call: Call) -> Workload | None:
    """None unless it is a convolution or a product of matrices, with fixed sizes."""
    if (layer := LayerSpec.of(call, {}) if isinstance(call.op, Op) else None) is None:
        return None
    attrs, dtype = layer.attrs, call.tensor_type.dtype
    suffix = ".baton" if layer.operands[-1].constant else "_nopack.baton"
    if isinstance(attrs, Convolution):
        data, weight = layer.operands
        layout = f"NC{spatial_letters(attrs.rank)}"
        *window, inputs, outputs = map(int, attrs.plain_weight_shape(weight.shape))  # type: ignore[arg-type]
        tensors = (
            ("TENSOR", convert_shape(data.shape, attrs.data_layout, layout), data.dtype),
            ("TENSOR", (outputs, inputs, *window), weight.dtype),
        )
        steps = (tuple(map(int, attrs[name])) for name in ("strides", "padding", "dilation"))
        kind = "" if attrs.groups == 1 else "depthwise_" if inputs == 1 else "group_"
        return f"{kind}conv{attrs.rank}d{suffix}", *tensors, *steps, layout, layout, dtype
    if not isinstance(attrs, BatchMatmul) and (call := _as_product(call)) is not None:  # type: ignore[assignment]
        return workload_of(call)
    if not isinstance(attrs, BatchMatmul):
        return None
    data, weight = layer.operands
    left, right = _swapped(data.shape, attrs.transpose_a), _swapped(weight.shape, not attrs.transpose_b)
    name = "dense" if len(right) == 2 else "batch_matmul"
    return name + suffix, ("TENSOR", left, data.dtype), ("TENSOR", right, weight.dtype), None, dtype


def _as_product(call: Call) -> Call | None:
    transposed = {"nn.dense": (False, True)}.get(call.attrs.op.name)
    if call.attrs.op.name == "nn.matmul":
        transposed = call.attrs.transpose_a, call.attrs.transpose_b
    if not transposed or min(arg.tensor_type.rank for arg in call.args) < 2:
        return None
    return BatchMatmul(call.attrs.out_dtype, *transposed)(*call.args)


def _swapped(shape: Sequence[int], swap: bool = True) -> tuple[int, ...]:
    return (*shape[:-2], shape[-1], shape[-2]) if swap else tuple(shape)


def layer_of(workload: Workload) -> LayerSpec:
    """The layer as the compiler meets it, channels-last."""
    match = _NAME.fullmatch(workload[0])
    assert match
    try:
        _, (_, data, data_type), (_, weight, weight_type), *rest, dtype = workload
        out_dtype = "" if dtype == data_type else dtype
        attrs: Any = BatchMatmul(out_dtype, transpose_b=False)
        if rank := int(match["rank"] or 0):
            strides, padding, dilation, *_ = rest
            layouts = {"data_layout": channels_last(rank), "kernel_layout": f"{spatial_letters(rank)}IO"}
            definition: Any = Op.get(f"nn.conv{rank}d").definition
            attrs = definition(strides, padding, dilation, data[1] // weight[1], out_dtype=out_dtype, **layouts)
            data, weight = (data[0], *data[2:], data[1]), (*weight[2:], weight[1], weight[0])
        else:
            weight = _swapped(weight)
    except (TypeError, ValueError, IndexError) as error:
        raise BatonError(f"{workload[0]} cannot take the arguments {workload[1:]}: {error}") from error
    return LayerSpec(
        attrs, (OperandSpec(data, data_type, False), OperandSpec(weight, weight_type, not match["unpacked"]))
    )


def operators_of(workload: Workload) -> set[ir.Op]:
    """Those of Relay's that become this task."""
    match = _NAME.fullmatch(workload[0])
    assert match
    names = ("nn.dense" if workload[0].startswith("dense") else "nn.batch_matmul", "nn.matmul")
    return {Op.get(f"nn.conv{match['rank']}d")} if match["rank"] else set(map(Op.get, names))


def space_of(task: Task) -> ConfigSpace:
    """Each knob has its default first, so config 0 is what an untuned compile uses."""
    space = ConfigSpace()
    for name, values in task.knobs.items():
        at = values.index(task.default[name])
        space.define_knob(name, [*values[at:], *values[:at]])
    return space


def config_of(config: ConfigSpace) -> Config:
    values = {name: getattr(entity, "val", None) for name, entity in config._entity_map.items()}
    return {name: value for name, value in values.items() if isinstance(value, int | str)}
