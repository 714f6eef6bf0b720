"""An int8 TFLite model as C that calls CMSIS-NN once for each layer, with no interpreter. It is cortex_m.py's peer.

It has the operators of MLPerf Tiny's models, with SAME or VALID padding and no activation but ReLU.
"""

import math
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

OPERATORS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
OPTIMIZATION = {"cortex-m4": "-O2", "cortex-m55": "-Ofast"}  # The better of the two on each.
HEADER = """
#include <stdint.h>
#define MODEL_INPUT_0_BYTES {}
#define MODEL_OUTPUT_0_BYTES {}
typedef int32_t model_arena[2048];
int32_t model_run(const int8_t *input, int8_t *output, void *arena);
"""
SOURCE = """
#include "model.h"
#include "{checkout}/Include/arm_nnfunctions.h"
#include <string.h>
{arrays}
int32_t model_run(const int8_t *input, int8_t *output, void *arena) {{
    const cmsis_nn_context scratch = {{arena, sizeof(model_arena)}};
    (void)scratch;
    {calls}
    return 0;
}}
"""


def build_library(checkout: Path, core: str, folder: Path) -> Path:
    """Its 8-bit kernels."""
    sources = [path for path in checkout.resolve().glob("Source/*/*.c") if "s8" in path.name or "q7" in path.name]
    flags = [f"-mcpu={core}", "-mthumb", "-mfloat-abi=hard", OPTIMIZATION[core], f"-I{checkout.resolve()}/Include"]
    library = folder / f"{core}.o"
    subprocess.run(["arm-none-eabi-gcc", *flags, "-ffunction-sections", "-r", *sources, "-o", library], check=True)
    return library


def fixed_point(ratio: float) -> tuple[int, int]:
    """A multiplier of 31 bits, and a shift."""
    fraction, shift = math.frexp(ratio)
    if (multiplier := round(fraction * 2**31)) == 2**31:
        multiplier, shift = 2**30, shift + 1
    return (multiplier, shift) if shift >= -31 else (0, 0)


def listed(*values: object) -> str:
    return ", ".join(f"{{{listed(*value)}}}" if isinstance(value, tuple) else str(value) for value in values)


def struct(name: str, *fields: object) -> str:
    return f"&(cmsis_nn_{name}){listed(fields)}"


def dims(*sizes: int) -> str:
    return struct("dims", *[1] * (4 - len(sizes)), *sizes)


class Tensor:
    def __init__(self, name: str, stored: Any, data: np.ndarray | None) -> None:
        self.name, self.shape, self.size = name, tuple(map(int, stored.shape)), math.prod(stored.shape)
        is_int8 = stored.type == schema.TensorType.INT8
        self.values = None if data is None else data.view("int8" if is_int8 else "int32")
        if stored.quantization and stored.quantization.scale is not None:
            self.scales, self.zero = stored.quantization.scale.astype(float), int(stored.quantization.zeroPoint[0])
            self.scale = self.scales[0]


class Program:
    """Each method that is named for an operator gives the function to call, and its arguments."""

    def __init__(self, path: Path) -> None:
        self.model = schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)
        [self.graph], self.arrays = self.model.subgraphs, []
        names = {self.graph.inputs[0]: "input", self.graph.outputs[0]: "output"}
        self.tensors = [
            Tensor(names.get(number, ""), stored, self.model.buffers[stored.buffer].data)
            for number, stored in enumerate(self.graph.tensors)
        ]
        for tensor in self.tensors:
            if tensor.values is not None and tensor.values.size:
                tensor.name = self.constant(tensor.values)
        self.share_buffers()

    def share_buffers(self) -> None:
        """A result takes the first buffer whose last reader has run."""
        last_reads = {number: step for step, node in enumerate(self.graph.operators) for number in node.inputs}
        buffers: list[list[int]] = []
        for step, node in enumerate(self.graph.operators[:-1]):
            if not (free := [numbers for numbers in buffers if last_reads[numbers[-1]] < step]):
                buffers += (free := [[]])
            free[0].append(node.outputs[0])
        for numbers in buffers:
            name = self.array("int8_t", f"[{max(self.tensors[number].size for number in numbers)}]")
            for number in numbers:
                self.tensors[number].name = name

    def array(self, element: str, rest: str) -> str:
        self.arrays.append(f"__attribute__((aligned(16), unused)) static {element} a{len(self.arrays)}{rest};")
        return f"a{len(self.arrays) - 1}"

    def constant(self, values: np.ndarray) -> str:
        return self.array(f"const {values.dtype}_t", f"[] = {listed(tuple(values.tolist()))}")

    def write(self, checkout: Path, folder: Path) -> None:
        calls = []
        for node in self.graph.operators:
            code = self.model.operatorCodes[node.opcodeIndex]
            operator = getattr(self, OPERATORS[max(code.builtinCode, code.deprecatedBuiltinCode)].lower())
            result, options = self.tensors[node.outputs[0]], node.builtinOptions
            limits = result.zero if getattr(options, "fusedActivationFunction", 0) else -128, 127
            function, *arguments = operator(result, options, limits, *(self.tensors[n] for n in node.inputs))
            calls.append(f"{{ {function}({listed(*arguments)}); }}")
        ends = (self.tensors[side[0]].size for side in (self.graph.inputs, self.graph.outputs))
        (folder / "model.h").write_text(HEADER.format(*ends))
        parts = {"checkout": checkout.resolve(), "arrays": "\n".join(self.arrays), "calls": "\n    ".join(calls)}
        (folder / "model.c").write_text(SOURCE.format(**parts))

    def conv_2d(self, y: Tensor, options: Any, limits: tuple, x: Tensor, w: Tensor, bias: Tensor) -> tuple:
        strides = options.strideW, options.strideH
        pads = tuple(
            max(0, (y.shape[axis] - 1) * stride + w.shape[axis] - x.shape[axis]) // 2
            for axis, stride in zip((2, 1), strides, strict=True)
        )
        if isinstance(options, schema.DepthwiseConv2DOptionsT):
            function, kind, multiplier = "arm_depthwise_conv_wrapper_s8", "dw_conv", [options.depthMultiplier]
        else:
            function, kind, multiplier = "arm_convolve_wrapper_s8", "conv", []
        settings = struct(f"{kind}_params", -x.zero, y.zero, *multiplier, strides, pads, (1, 1), limits)
        factors = np.int32([fixed_point(ratio) for ratio in x.scale * w.scales / y.scale]).T
        rescaling = struct("per_channel_quant_params", *(f"(int32_t *){self.constant(each)}" for each in factors))
        operands = (part for tensor in (x, w, bias, y) for part in (dims(*tensor.shape), tensor.name))
        return function, "&scratch", settings, rescaling, *operands

    depthwise_conv_2d = conv_2d

    def fully_connected(self, y: Tensor, _: Any, limits: tuple, x: Tensor, w: Tensor, bias: Tensor) -> tuple:
        """Helium's kernel takes the bias with the zero point folded in, which firmware works out once."""
        columns, depth = w.shape
        sums = self.constant(np.int32(bias.values - x.zero * w.values.reshape(w.shape).sum(1)))
        return (
            "arm_fully_connected_s8",
            struct("context", f"(void *){sums}", 4 * columns),
            struct("fc_params", -x.zero, 0, y.zero, limits),
            struct("per_tensor_quant_params", *fixed_point(x.scale * w.scale / y.scale)),
            *(dims(depth), x.name, dims(depth, 1, 1, columns), w.name, dims(columns), bias.name, dims(columns), y.name),
        )

    def add(self, y: Tensor, _: Any, limits: tuple, a: Tensor, b: Tensor) -> tuple:
        common, shift = 2 * max(a.scale, b.scale), 20
        operands = (part for x in (a, b) for part in (-x.zero, *fixed_point(x.scale / common)))
        result = y.name, y.zero, *fixed_point(common / 2**shift / y.scale), *limits, y.size
        return "arm_elementwise_add_s8", a.name, b.name, *operands, shift, *result

    def average_pool_2d(self, y: Tensor, options: Any, limits: tuple, x: Tensor) -> tuple:
        settings = struct("pool_params", (options.strideW, options.strideH), (0, 0), limits)
        window = dims(options.filterHeight, options.filterWidth, 1)
        return "arm_avgpool_s8", "&scratch", settings, dims(*x.shape), x.name, window, dims(*y.shape), y.name

    def reshape(self, y: Tensor, _: Any, limits: tuple, x: Tensor, *shape: Tensor) -> tuple:
        return "memcpy", y.name, x.name, y.size

    def softmax(self, y: Tensor, _: Any, limits: tuple, x: Tensor) -> tuple:
        multiplier, shift = fixed_point(min(x.scale * 2**26, 2**31 - 1))
        return "arm_softmax_s8", x.name, 1, x.size, multiplier, shift, -int(31 * 2**26 / 2**shift), y.name
