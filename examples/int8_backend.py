"""A whole back end: a simulated accelerator that runs chains of layers in integers, and has no floats.

docs/offload.md builds it step by step, and offload_int8.py shows it at work.
"""

import io
import json

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import baton
from baton import relay
from baton.relay.dataflow_pattern import is_constant, is_op, wildcard

VERSION = 2  # Of the bytes that `compile` gives, which saved models keep.


class Int8Accelerator(baton.Backend):
    name = "int8sim"
    arithmetic = baton.Arithmetic(signed=True, int16=True)
    operators = ("qnn.add", "qnn.requantize", "qnn.avg_pool2d", "nn.max_pool2d", "clip", "reshape", "nn.batch_flatten")

    def patterns(self):
        product = (is_op("qnn.conv2d") | is_op("qnn.dense"))(wildcard(), *[is_constant() for _ in range(5)])
        sums = product.optional(lambda x: is_op("nn.bias_add")(x, is_constant()))
        layer = is_op("qnn.requantize")(sums, *[is_constant() for _ in range(4)]).optional(is_op("clip"))
        return [("int8sim.layer", layer)]

    def objection(self, call):
        if reason := super().objection(call):
            return reason
        if any(value.checked_type.dtype not in ("int8", "int16") for value in (call, call.args[0])):
            return "its tensors are int8 or int16"
        try:
            lower(call)
        except UnsupportedError as reason:
            return str(reason)
        return None

    def compile(self, subgraph):
        function, program, arrays = subgraph.function, [], {}
        slots = {param: number for number, param in enumerate(function.params)}  # Where `run` keeps each tensor.

        def emit(node):
            if isinstance(node, relay.Call) and node.args[0] in slots:  # Not the calls inside a composite.
                opcode, operands, fields = lower(node)
                arrays.update({f"{len(program)} {name}": np.asarray(value) for name, value in fields.items()})
                program.append([opcode, [slots[x] for x in operands], list(fields), node.checked_type.dtype])
                slots[node] = len(slots)

        relay.analysis.post_order_visit(function.body, emit)
        results = function.body.fields if isinstance(function.body, relay.Tuple) else [function.body]
        header = {"version": VERSION, "program": program, "outputs": [slots[result] for result in results]}
        np.savez(file := io.BytesIO(), header=json.dumps(header), **arrays)
        return file.getvalue()

    def load(self, compiled, context):
        arrays = dict(np.load(io.BytesIO(compiled), allow_pickle=False))
        header = json.loads(str(arrays.get("header", "{}")))
        if header.get("version") != VERSION:
            raise baton.BatonError("the model was compiled for another version of this back end")

        def run(inputs):
            tensors = list(inputs)
            for number, (opcode, sources, fields, dtype) in enumerate(header["program"]):
                operands = [tensors[slot].astype(np.int32) for slot in sources]
                result = INSTRUCTIONS[opcode](*operands, **{name: arrays[f"{number} {name}"] for name in fields})
                tensors.append(result.clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype))
            return [tensors[slot] for slot in header["outputs"]]

        return run


# The device's compiler. Scales are floats only here: they become multipliers and shifts.


class UnsupportedError(Exception):
    pass


def require(condition, reason):
    if not condition:
        raise UnsupportedError(reason)


def lower(call):
    """An instruction: its opcode, its operands, and its fields, which are all integers."""
    require(not isinstance(call.args[0], relay.Constant), "its data cannot be a constant")
    if isinstance(call.op, relay.Function):
        return "layer", call.args, lower_layer(call.op.body)
    data, attrs = call.args[:1], call.attrs
    match call.op.name:
        case "qnn.add":
            require(not isinstance(call.args[1], relay.Constant), "its data cannot be a constant")
            left_scale, left_zero, right_scale, right_zero, scale, zero = numbers(call.args[2:])
            fields = rescaling(np.array([left_scale, right_scale]) / scale, zero, shared=True)
            return "add", call.args[:2], fields | {"zeros": [left_zero, right_zero]}
        case "qnn.requantize":
            old_scale, old_zero, scale, zero = numbers(call.args[1:])
            return "rescale", data, rescaling(old_scale / scale, zero) | {"data_zero": old_zero}
        case "qnn.avg_pool2d":
            require(not any(attrs.padding), "an average cannot have padding")
            old_scale, old_zero, scale, zero = numbers(call.args[1:])
            fields = rescaling(old_scale / scale / np.prod(attrs.pool_size), zero) | {"data_zero": old_zero}
            return "average", data, fields | pool_window(attrs)
        case "nn.max_pool2d":
            return "maximum", data, pool_window(attrs)
        case "clip":
            return "clip", data, {"low": int(attrs.a_min), "high": int(attrs.a_max)}
    shape = [size if isinstance(size, int) else -1 for size in call.checked_type.shape]
    require(shape.count(-1) <= 1, "a shape can have only one size that varies")
    return "reshape", data, {"shape": np.array(shape, int)}


def lower_layer(last):
    calls = {}
    while isinstance(last, relay.Call):
        calls[last.op.name], last = last, last.args[0]
    product, bounds = calls.get("qnn.conv2d") or calls["qnn.dense"], calls.get("clip")
    weight, data_zero, weight_zero = (arg.data.numpy() for arg in product.args[1:4])
    require(data_zero.size == 1 and not weight_zero.any(), "its weight's zero point must be 0")
    require(product.checked_type.dtype == "int32", "its sums are int32")
    sums_scale = calls["qnn.requantize"].args[1].data.numpy().astype(np.float64)
    sums_zero, scale, zero = numbers(calls["qnn.requantize"].args[2:])
    bias = calls["nn.bias_add"].args[1].data.numpy() if "nn.bias_add" in calls else 0
    fields = {"weight": weight, "bias": bias - sums_zero, "data_zero": data_zero.item()}
    fields |= rescaling(sums_scale / scale, zero)
    if bounds:
        fields |= {"low": int(bounds.attrs.a_min), "high": int(bounds.attrs.a_max)}
    if product.op.name == "qnn.conv2d":
        attrs = product.attrs
        require(sorted(attrs.kernel_layout) == list("HIOW"), "its weight must have a plain layout")
        weight = weight.transpose([attrs.kernel_layout.index(axis) for axis in "OIHW"])
        channels = product.checked_type.shape[attrs.data_layout.index("C")]
        require(len(weight) == channels, "its weight must have the output channels on one axis")
        fields |= {"weight": weight, "groups": attrs.groups} | window(attrs, attrs.data_layout, weight.shape[2:])
    return fields


def numbers(parameters):
    is_plain = all(isinstance(each, relay.Constant) and each.data.numpy().size == 1 for each in parameters)
    require(is_plain, "a tensor has one constant scale and zero point")
    return [each.data.numpy().item() for each in parameters]


def rescaling(ratio, zero, shared=False):
    """`ratio` as `multiplier / 2**shift`. Sums of several terms have a `shared` shift."""
    shift = np.clip(30 - np.frexp(np.max(ratio) if shared else ratio)[1], 1, 62).astype(np.int64)
    return {"multiplier": np.rint(np.ldexp(ratio, shift)).clip(0, 2**30).astype(np.int64), "shift": shift, "zero": zero}


def pool_window(attrs):
    require(not attrs.ceil_mode, "a window cannot hang over the edge")
    return window(attrs, attrs.layout, attrs.pool_size)


def window(attrs, layout, size):
    require(layout in ("NCHW", "NHWC") and attrs.out_layout in ("", layout), "images are NCHW or NHWC")
    require(set(attrs.dilation) == {1}, "it has no dilation")
    require(all(isinstance(each, int) for each in attrs.padding), "its padding must be fixed")
    return {"size": size, "strides": attrs.strides, "padding": attrs.padding, "channels": layout.index("C")}


# The device. Each result is saturated to its tensor's type.


def rescale(x, multiplier, shift, zero, data_zero=0):
    return (((x - data_zero).astype(np.int64) * multiplier + (1 << (shift - 1))) >> shift) + zero


def windows(x, fill, size, strides, padding, channels):
    """[images, rows, columns, channels, *size]"""
    top, left, bottom, right = padding
    padded = np.pad(np.moveaxis(x, channels, 3), [(0, 0), (top, bottom), (left, right), (0, 0)], constant_values=fill)
    return sliding_window_view(padded, size, axis=(1, 2))[:, :: strides[0], :: strides[1]]


def layer(x, weight, bias, data_zero, multiplier, shift, zero, low=None, high=None, groups=1, **window):
    x, weight = x - data_zero, weight.astype(np.int32)
    if window:
        seen, depth = windows(x, 0, **window), weight[0].size
        sums = np.einsum("pgk,gok->pgo", seen.reshape(-1, groups, depth), weight.reshape(groups, -1, depth))
        sums = sums.reshape(*seen.shape[:3], len(weight))
    else:
        sums = np.einsum("...k,ok->...o", x, weight)
    result = rescale(sums + bias, multiplier, shift, zero).clip(low, high)
    return np.moveaxis(result, 3, window["channels"]) if window else result


def add(left, right, zeros, multiplier, shift, zero):
    return rescale((left - zeros[0]) * multiplier[0] + (right - zeros[1]) * multiplier[1], 1, shift, zero)


def average(x, data_zero, multiplier, shift, zero, **window):
    sums = windows(x - data_zero, 0, **window).sum(axis=(4, 5))
    return np.moveaxis(rescale(sums, multiplier, shift, zero), 3, window["channels"])


def maximum(x, **window):
    return np.moveaxis(windows(x, -(2**15), **window).max(axis=(4, 5)), 3, window["channels"])


INSTRUCTIONS = {each.__name__: each for each in (layer, add, rescale, average, maximum)}
INSTRUCTIONS |= {"clip": lambda x, low, high: x.clip(low, high), "reshape": lambda x, shape: x.reshape(shape)}
