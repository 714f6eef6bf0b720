"""A whole back end: a simulated accelerator that multiplies 8-bit integers, for dense and convolution layers.

Weights are quantized as the model is compiled. Activations are quantized with the ranges that calibration found at
the subgraph's inputs. offload_int8.py shows it at work.
"""

import io
import json

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import baton
from baton import relay

VERSION = 1  # Of the bytes that `compile` gives, which saved models keep.


class Int8Accelerator(baton.Backend):
    name = "int8sim"
    operators = ("nn.dense", "nn.conv2d")

    def objection(self, call):
        if reason := super().objection(call):
            return reason
        if not isinstance(call.args[1], relay.Constant) or isinstance(call.args[0], relay.Constant):
            return "the weight must be a constant, and the data must not"
        if any(value.checked_type.dtype != "float32" for value in (call, *call.args)):
            return "it takes only float32"
        if call.op.name == "nn.conv2d":
            attrs = call.attrs
            if (attrs.data_layout, attrs.kernel_layout, attrs.out_layout or "NCHW") != ("NCHW", "OIHW", "NCHW"):
                return "a convolution must be laid out NCHW and OIHW"
            if attrs.groups != 1 or set(attrs.dilation) != {1}:
                return "it has no grouped or dilated convolution"
        return None

    def compile(self, subgraph):
        if subgraph.calibration is None:
            raise baton.BatonError("it needs the ranges of its inputs; pass calibration= to baton.compile")
        function, layers, arrays = subgraph.function, [], {}
        slots = {param: number for number, param in enumerate(function.params)}  # Where `run` keeps each tensor.
        # The largest magnitude that each tensor is expected to have.
        reach = [max(map(abs, seen.range("percentile"))) for seen in subgraph.calibration.inputs]

        def add_layer(node):
            if not isinstance(node, relay.Call):
                return
            source, weight = slots[node.args[0]], node.args[1].data.numpy()
            rows = np.abs(weight).reshape(len(weight), -1)
            steps = step_for(rows.max(axis=1))  # One for each output channel.
            arrays[f"weight{len(layers)}"] = quantize(weight.T, steps).T
            arrays[f"steps{len(layers)}"] = steps
            window = {name: list(map(int, node.attrs[name])) for name in ("strides", "padding") if weight.ndim == 4}
            layers.append({"source": source, "step": float(step_for(reach[source])), "window": window})
            slots[node] = len(slots)
            reach.append(reach[source] * rows.sum(axis=1).max())  # Inside the subgraph there is only this bound.

        relay.analysis.post_order_visit(function.body, add_layer)
        results = function.body.fields if isinstance(function.body, relay.Tuple) else [function.body]
        program = {"version": VERSION, "layers": layers, "outputs": [slots[result] for result in results]}
        np.savez(file := io.BytesIO(), program=json.dumps(program), **arrays)
        return file.getvalue()

    def load(self, compiled, context):
        arrays = dict(np.load(io.BytesIO(compiled), allow_pickle=False))
        program = json.loads(str(arrays["program"]))
        if program["version"] != VERSION:
            raise baton.BatonError(f"the model was compiled for version {program['version']} of this back end")

        def run(inputs):
            tensors = list(inputs)
            for number, layer in enumerate(program["layers"]):
                data = quantize(tensors[layer["source"]], layer["step"]).astype(np.int32)
                weight, steps = arrays[f"weight{number}"].astype(np.int32), arrays[f"steps{number}"] * layer["step"]
                if layer["window"]:
                    result = convolve(data, weight, **layer["window"]) * steps[:, None, None]
                else:
                    result = data @ weight.T * steps
                tensors.append(result.astype(np.float32))
            return [tensors[slot] for slot in program["outputs"]]

        return run


def step_for(reach):
    """What 1 stands for, if 127 stands for `reach`."""
    return np.maximum(reach, 1e-30) / 127


def quantize(values, step):
    return np.clip(np.rint(values / step), -127, 127).astype(np.int8)


def convolve(data, weight, strides, padding):
    top, left, bottom, right = padding
    padded = np.pad(data, [(0, 0), (0, 0), (top, bottom), (left, right)])
    windows = sliding_window_view(padded, weight.shape[2:], axis=(2, 3))[:, :, :: strides[0], :: strides[1]]
    return np.einsum("nchwij,ocij->nohw", windows, weight)
