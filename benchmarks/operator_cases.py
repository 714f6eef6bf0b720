"""The cases of operators.py: ONNX operators, each on small, large and awkward shapes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Indices:
    """An int64 input with values below `bound`."""

    shape: Shape
    bound: int


@dataclass(frozen=True)
class Weights:
    """A float32 constant."""

    shape: Shape


class Case:
    """An operand is a shape, for a float32 input; `Indices`; `Weights`; a list or a number, for a constant; or None."""

    def __init__(self, operator: str, *operands: Any, outputs: int = 1, **attributes: Any) -> None:
        self.operator, self.operands, self.outputs, self.attributes = operator, operands, outputs, attributes

    def __str__(self) -> str:
        shapes = [getattr(each, "shape", each) for each in self.operands if isinstance(each, tuple | Indices | Weights)]
        constants = [each for each in self.operands if isinstance(each, list | int | float) and np.size(each) <= 8]
        settings = [f"{name}={value}" for name, value in self.attributes.items()]
        words = ["x".join(map(str, shape)) for shape in shapes] + [*map(str, constants), *settings]
        return " ".join([self.operator, *(word.replace(" ", "") for word in words)])

    def inputs(self) -> dict[str, np.ndarray]:
        rng = np.random.default_rng(0)

        def draw(operand: Shape | Indices) -> np.ndarray:
            if isinstance(operand, Indices):
                return rng.integers(0, operand.bound, operand.shape)
            return rng.random(operand, np.float32) + np.float32(0.25)  # In the domain of every function.

        return {f"x{i}": draw(each) for i, each in enumerate(self.operands) if isinstance(each, tuple | Indices)}

    def model(self) -> onnx.ModelProto:
        names = ["" if each is None else f"x{i}" for i, each in enumerate(self.operands)]
        constants = [
            numpy_helper.from_array(_constant(each), name)
            for name, each in zip(names, self.operands, strict=True)
            if isinstance(each, Weights | list | int | float)
        ]
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in self.inputs().items()
        ]
        outputs = [onnx.ValueInfoProto(name=f"y{i}") for i in range(self.outputs)]
        node = helper.make_node(self.operator, names, [each.name for each in outputs], **self.attributes)
        graph = helper.make_graph([node], "case", inputs, outputs, constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
        return onnx.shape_inference.infer_shapes(model)


def _constant(operand: Any) -> np.ndarray:
    if isinstance(operand, Weights):
        return np.random.default_rng(1).standard_normal(operand.shape, np.float32)
    return np.array(operand, "int64" if np.array(operand).dtype.kind == "i" else "float32")


def _conv(shape: Shape, outputs: int, size: int, stride: int = 1, groups: int = 1) -> Case:
    rank, weights = len(shape) - 2, Weights((outputs, shape[1] // groups, *[size] * (len(shape) - 2)))
    return Case("Conv", shape, weights, strides=[stride] * rank, pads=[(size - 1) // 2] * 2 * rank, group=groups)


def _pool(operator: str, shape: Shape, size: int, stride: int) -> Case:
    rank, margin = len(shape) - 2, (size - 1) // 2
    return Case(operator, shape, kernel_shape=[size] * rank, strides=[stride] * rank, pads=[margin] * 2 * rank)


SMALL, LARGE, IMAGE, PHOTO = (8, 100), (512, 1024), (1, 64, 56, 56), (1, 3, 360, 480)
AXES = [(SMALL, 1), (LARGE, 1), (LARGE, 0), ((50_000, 4), 1), ((20_000, 21), 1), ((50_000, 4), 0)]
AXES += [((4, 50_000), 0), ((1, 200_000), 1), ((1, 21, 128, 128), 1)]
WINDOWS = [(IMAGE, 2, 2), (IMAGE, 3, 2), (IMAGE, 3, 1), ((1, 128, 20, 20), 13, 1), (PHOTO, 7, 1)]
WINDOWS += [((1, 64, 4000), 4, 4), ((1, 16, 16, 32, 32), 2, 2)]
PERMUTATIONS = [(SMALL, [1, 0]), (LARGE, [1, 0]), (IMAGE, [0, 2, 3, 1]), (PHOTO, [0, 2, 3, 1])]
PERMUTATIONS += [((1, 360, 480, 3), [0, 3, 1, 2]), ((4, 128, 12, 64), [0, 2, 1, 3]), ((4, 128, 12, 64), [0, 2, 3, 1])]
PERMUTATIONS += [((4000, 7, 7), [0, 2, 1]), ((1, 84, 8400), [0, 2, 1])]
FUNCTIONS = "Relu", "Sigmoid", "Tanh", "Exp", "Log", "Sqrt", "Erf", "Gelu", "Softplus", "Mish", "Sin", "Atan", "Round"
PRODUCTS = [(1, 64, 256), (1, 1024, 1024), (4, 128, 50_000), (12, 384, 1536), (64, 64, 64), (128, 768, 768)]
PRODUCTS += [(20_000, 3, 64), (20_000, 16, 16), (4000, 256, 1), (4000, 512, 10), (32, 8192, 32)]
BATCHED = [(12, 128, 64, 128), (4000, 4, 4, 4), (256, 16, 32, 16), (32, 1, 64, 512), (1, 512, 512, 1)]
CONVOLUTIONS = [(IMAGE, 64, 3), (IMAGE, 128, 3, 2), (IMAGE, 256, 1), (IMAGE, 4, 1), (IMAGE, 3, 9), (IMAGE, 128, 1, 2)]
CONVOLUTIONS += [(IMAGE, 64, 3, 1, 64), (IMAGE, 64, 7, 1, 64), (IMAGE, 64, 3, 1, 16), (IMAGE, 64, 3, 1, 4)]
CONVOLUTIONS += [(PHOTO, 16, 3, 2), (PHOTO, 3, 5, 1, 3), ((1, 1, 28, 28), 8, 5), ((1, 512, 7, 7), 512, 3)]
CONVOLUTIONS += [((1, 64, 4000), 64, 7), ((1, 1, 16_000), 256, 10, 5), ((1, 256, 200), 256, 31, 1, 256)]
CONVOLUTIONS += [((1, 1, 32, 48, 48), 16, 3), ((1, 16, 16, 32, 32), 16, 3), ((1, 32, 16, 32, 32), 32, 3, 1, 32)]

CASES = [
    *(Case("MatMul", (m, k), Weights((k, n))) for m, k, n in PRODUCTS),
    *(Case("MatMul", (batch, m, k), (batch, k, n)) for batch, m, k, n in BATCHED),
    *(_conv(*convolution) for convolution in CONVOLUTIONS),
    *(Case("ConvTranspose", IMAGE, Weights((64, n, size, size)), strides=[2, 2]) for n, size in [(32, 2), (3, 4)]),
    *(Case(name, shape) for name in FUNCTIONS for shape in [(16, 1024), LARGE]),
    *(Case("Add", a, b) for a, b in [(SMALL, SMALL), (LARGE, LARGE), (LARGE, (512, 1)), (IMAGE, (64, 1, 1))]),
    *(Case("Mul", a, b) for a, b in [((100_000, 3), (3,)), ((100_000, 3), (100_000, 1)), ((700, 1, 2), (200, 2))]),
    *(Case("Pow", LARGE, exponent) for exponent in (2.0, 0.3, LARGE)),
    *(Case(name, shape, axis=axis) for name in ("Softmax", "LogSoftmax", "ArgMax") for shape, axis in AXES),
    *(Case(name, shape, [axis]) for name in ("ReduceSum", "ReduceMax") for shape, axis in AXES),
    *(Case("CumSum", shape, axis) for shape, axis in AXES),
    *(Case(name, LARGE, [1]) for name in ("ReduceL2", "ReduceLogSumExp")),
    *(Case("ReduceMean", shape, axes) for shape, axes in [(LARGE, [0, 1]), ((8, 64, 28, 28), [0, 2, 3])]),
    *(Case("GlobalAveragePool", shape) for shape in [IMAGE, (1, 2048, 7, 7)]),
    *(Case("TopK", shape, [k], outputs=2) for shape, k in [(SMALL, 5), ((4, 50_000), 10), ((1, 50_000), 1000)]),
    *(Case("TopK", shape, [k], outputs=2) for shape, k in [((8000, 8), 2), ((2000, 64), 6), (LARGE, 20)]),
    Case("TopK", (2000, 80), [1], outputs=2),
    Case("TopK", LARGE, [4], outputs=2, axis=0),
    *(_pool(name, *window) for name in ("MaxPool", "AveragePool") for window in WINDOWS),
    *(
        Case("Resize", shape, None, [1.0, 1.0, scale, scale], mode=mode)
        for mode in ("nearest", "linear", "cubic")
        for shape, scale in [(IMAGE, 2.0), (PHOTO, 0.6), ((1, 19, 40, 40), 4.0)]
    ),
    *(Case("Transpose", shape, perm=permutation) for shape, permutation in PERMUTATIONS),
    *(Case("DepthToSpace", IMAGE, blocksize=size, mode="CRD") for size in (2, 4)),
    Case("SpaceToDepth", PHOTO, blocksize=2),
    *(Case("Gather", (2000, width), Indices((count,), 2000)) for width, count in [(384, 8), (384, 512), (4, 50_000)]),
    Case("Gather", (50_000,), Indices((100_000,), 50_000)),
    Case("Gather", LARGE, Indices((300,), 1024), axis=1),
    *(Case("GatherElements", LARGE, Indices((512, 256), 512), axis=axis) for axis in (0, 1)),
    Case("GatherND", (64, 64, 32), Indices((5000, 2), 64)),
    Case("ScatterElements", LARGE, Indices((512, 256), 512), (512, 256), axis=1, reduction="max"),
    Case("ScatterElements", (2000, 64), Indices((4000, 64), 2000), (4000, 64), reduction="max"),
    Case("ScatterND", LARGE, Indices((100, 1), 512), (100, 1024), reduction="max"),
    Case("OneHot", Indices((2000,), 100), 100, [0.0, 1.0]),
    *(Case("Concat", shape, shape, shape, axis=1) for shape in [SMALL, IMAGE, (50_000, 2), (5000, 21)]),
    *(Case("Split", shape, outputs=2, num_outputs=2, axis=1) for shape in [LARGE, (50_000, 4)]),
    *(Case("Slice", LARGE, [start], [stop], [1], [step]) for start, stop, step in [(3, 900, 1), (0, 1024, 2)]),
    Case("Slice", LARGE, [-1], [-2000], [1], [-1]),
    *(Case("Pad", IMAGE, [0, 0, 2, 2] * 2, mode=mode) for mode in ("constant", "reflect", "edge")),
    *(Case("Tile", shape, repeats) for shape, repeats in [((128, 100), [4, 8]), ((20_000, 3), [1, 4])]),
    Case("Expand", (512, 1), [512, 1024]),
    Case("Trilu", LARGE),
    *(Case("LayerNormalization", shape, [1.5] * shape[1]) for shape in [SMALL, LARGE, (20_000, 8), (8000, 24)]),
    *(Case("InstanceNormalization", shape, [1.5] * 64, [0.5] * 64) for shape in [IMAGE, (32, 64, 5, 5)]),
    Case("LpNormalization", LARGE),
    Case("LRN", IMAGE, size=5),
    Case("GridSample", (1, 32, 56, 56), (1, 56, 56, 2)),
]
