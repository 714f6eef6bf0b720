"""Random ONNX graphs over symbolic sizes. `draw(seed).check()` compiles one once, and runs it at sizes down to 0.

Where onnxruntime runs the graph, and so does Baton with the sizes fixed, the open model has to give the same.
"""

import itertools
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from support import assert_close, onnx_model

import baton
from baton.base.errors import BatonError

END = 2**63 - 1
SIZES = [*itertools.product((0, 1, 2, 3), (0, 1, 2, 5)), (1, 3), (7, 1), (6, 9), (4, 4)]


@dataclass
class Case:
    nodes: str
    model: onnx.ModelProto

    def expected(self, sizes):
        """The inputs and onnxruntime's outputs, for those of the sizes that it takes."""
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        session, rng, pairs = None, np.random.default_rng(0), []
        for n, t in sizes:
            inputs = {"x": rng.standard_normal((n, 2, t), "float32"), "y": rng.standard_normal((t, n), "float32")}
            with suppress(Exception):  # Its errors have no base class of their own.
                session = session or onnxruntime.InferenceSession(self.model.SerializeToString(), options)
                pairs.append((inputs, {self.model.graph.output[0].name: session.run(None, inputs)[0]}))
        return pairs

    def check(self, sizes=SIZES):
        compiled = None
        for inputs, expected in self.expected(sizes):
            try:
                compiled = compiled or baton.compile(self.model, threads=1)
                _compare(compiled.run(inputs), expected)
            except (AssertionError, BatonError) as error:
                if not self._differs_when_fixed(inputs, expected):
                    raise AssertionError(f"at (t, n) = {inputs['y'].shape}: {error}\n{self.nodes}") from error

    def _differs_when_fixed(self, inputs, expected):
        """onnxruntime lets much pass on empty tensors that ONNX does not define."""
        try:
            fixed = baton.compile(self.model, threads=1, shapes={name: x.shape for name, x in inputs.items()})
            _compare(fixed.run(inputs), expected)
        except (AssertionError, BatonError):
            return True
        return False


def _compare(actual, expected):
    for name in expected:
        assert_close(actual[name], expected[name], 1e-4)


def draw(seed, steps=3):
    rng = np.random.default_rng(seed)
    writer = _Writer(rng)
    value, rank = ("x", 3) if rng.random() < 0.7 else ("y", 2)
    for _ in range(rng.integers(1, steps + 1)):
        if rank:
            value, rank = writer.pick(STEPS)(writer, value, rank)
    if rng.random() < 0.3:  # Only its shape is needed.
        value = writer.node("Shape", value)
    nodes = "\n".join(writer.lines)
    inputs = {"x": ("float32", ["n", 2, "t"]), "y": ("float32", ["t", "n"])}
    return Case(nodes, onnx_model(nodes, inputs, [value], opset=19))


class _Writer:
    """Each public step takes a float tensor's name and its usual rank, and gives another pair."""

    def __init__(self, rng):
        self.rng, self.lines = rng, []

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def node(self, op, *inputs, outputs=1, **attributes):
        names = [f"v{len(self.lines)}_{i}" for i in range(outputs)]
        listed = ", ".join(f"{key} = {value}" for key, value in attributes.items())
        self.lines.append(f"{', '.join(names)} = {op}{f'<{listed}>' * bool(listed)}({', '.join(inputs)})")
        return self.pick(names)

    def ints(self, *values):
        return self.node("Constant", value_ints=list(values))

    def axis(self, rank):
        return int(self.rng.integers(rank))

    def extent(self, x, axis):
        return self.node("Shape", x, start=axis, end=axis + 1)

    def size(self, x, rank):
        """A vector of one integer that follows from the shapes, and may be negative."""
        size = self.extent(*self.pick([("y", 0), ("y", 1), (x, self.axis(rank))]))
        for _ in range(self.pick([0, 1, 1, 2])):
            op = self.pick(["Sub", "Sub", "Add", "Mul", "Div", "Mod", "Min", "Max", "Neg"])
            if op == "Neg":
                size = self.node(op, size)
            elif op in ("Div", "Mod") or self.rng.random() < 0.7:
                size = self.node(op, size, self.ints(self.pick([1, 2, 3])))
            else:
                size = self.node(op, size, self.extent("y", self.axis(2)))
        return size

    def number(self, x, rank, constants):
        return self.size(x, rank) if self.rng.random() < 0.6 else self.ints(self.pick(constants))

    def joined(self, parts):
        return self.node("Concat", *parts, axis=0)

    def scalar(self, vector):
        return self.node("Squeeze", vector, self.ints(0))

    def step_slice(self, x, rank):
        begin, end = self.number(x, rank, [0, 1, -1, -3, END]), self.number(x, rank, [END, END, 2, -1, -END])
        step = self.ints(self.pick([1, 1, 1, 2, -1, -2]))
        return self.node("Slice", x, begin, end, self.ints(self.axis(rank)), step), rank

    def step_reshape(self, x, rank):
        sizes = [self.extent(x, int(axis)) for axis in self.rng.permutation(rank)]
        if rank > 1 and self.rng.random() < 0.4:
            sizes[:2] = [self.node("Mul", *sizes[:2])]
        if self.rng.random() < 0.6:
            sizes[self.axis(len(sizes))] = self.ints(-1)
        if self.rng.random() < 0.3:
            sizes.insert(self.axis(len(sizes)), self.number(x, rank, [0, 1]))
        return self.node("Reshape", x, self.joined(sizes), allowzero=self.pick([0, 0, 1])), len(sizes)

    def step_squeeze(self, x, rank):
        if self.rng.random() < 0.4:
            return self.node("Squeeze", x, self.ints(self.axis(rank))), rank - 1
        squeezed = self.node("Squeeze", self.node("Unsqueeze", x, self.ints(self.axis(rank))))
        return self.node("Unsqueeze", squeezed, self.ints(-1)), self.pick([1, rank + 1])

    def step_flatten(self, x, rank):
        return self.node("Flatten", x, axis=self.axis(rank + 1)), 2

    def step_expand(self, x, rank):
        shape = [self.number(x, rank, [1]) if self.rng.random() < 0.4 else self.ints(1) for _ in range(rank)]
        return self.node("Expand", x, self.joined(shape)), rank

    def step_tile(self, x, rank):
        counts = [self.ints(1)] * rank
        counts[self.axis(rank)] = self.number(x, rank, [0, 2])
        return self.node("Tile", x, self.joined(counts)), rank

    def step_pad(self, x, rank):
        pads = self.joined([self.number(x, rank, [0, 1, -1]) for _ in range(2)])
        mode = self.pick(["constant", "constant", "edge", "reflect", "wrap"])
        if mode != "constant":  # onnxruntime does not check these amounts.
            pads = self.node("Min", self.node("Max", pads, self.ints(0)), self.node("Size", x))
        return self.node("Pad", x, pads, '""', self.ints(self.axis(rank)), mode=f'"{mode}"'), rank

    def step_split(self, x, rank):
        axis, count = self.axis(rank), self.pick([2, 3])
        if self.rng.random() < 0.5:
            return self.node("Split", x, outputs=count, axis=axis, num_outputs=count), rank
        first = self.number(x, rank, [0, 1, 2])
        parts = self.joined([first, self.node("Sub", self.extent(x, axis), first)])
        return self.node("Split", x, parts, outputs=2, axis=axis), rank

    def step_concat(self, x, rank):
        return self.node("Concat", x, self.pick([x, self.step_slice(x, rank)[0]]), axis=self.axis(rank)), rank

    def step_range(self, x, rank):
        start, limit = (self.scalar(self.number(x, rank, [0, 1, -2, 4])) for _ in range(2))
        numbers = self.node("Range", start, limit, self.scalar(self.ints(self.pick([1, 1, 2, -1]))))
        if self.rng.random() < 0.5:
            return self.node("Gather", x, numbers, axis=self.axis(rank)), rank
        return self.node("Add", self.node("Unsqueeze", x, self.ints(-1)), self.node("Cast", numbers, to=1)), rank + 1

    def step_gather(self, x, rank):
        return self.node("Gather", x, self.scalar(self.number(x, rank, [0, -1, 1])), axis=self.axis(rank)), rank - 1

    def step_top(self, x, rank):
        order = self.node("TopK", x, self.number(x, rank, [0, 1, 2]), outputs=2, axis=self.axis(rank))
        return order[:-1] + "0", rank

    def step_broadcast(self, x, rank):
        other = self.pick([self.step_slice(x, rank)[0], self.node("ReduceSum", "y", self.ints(self.axis(2)))])
        return self.node(self.pick(["Add", "Mul"]), x, other), rank

    def step_reduce(self, x, rank):
        op = self.pick(["ReduceSum", "ReduceMax", "ReduceL2", "ReduceProd"])
        return self.node(op, x, self.ints(self.axis(rank))), rank

    def step_along(self, x, rank):
        if self.rng.random() < 0.5:
            return self.node("CumSum", x, self.scalar(self.ints(self.axis(rank))), reverse=self.axis(2)), rank
        return self.node("Softmax", x, axis=self.axis(rank)), rank

    def step_product(self, x, rank):
        matrix = self.node("Flatten", x, axis=self.axis(rank + 1))
        return self.node("MatMul", matrix, self.node("Transpose", matrix)), 2

    def step_triangle(self, x, rank):
        matrix = self.node("Flatten", x, axis=self.axis(rank + 1))
        return self.node("Trilu", matrix, self.scalar(self.number(x, rank, [0, -1])), upper=self.axis(2)), 2

    def step_window(self, x, rank):
        spatial = self.pick([1, 2])
        if rank != spatial + 2:
            matrix = self.node("Flatten", x, axis=rank - 1)
            x = self.node("Unsqueeze", matrix, self.ints(*([1] if spatial == 1 else [0, 1])))
        size = [self.pick([1, 2, 3, 4]) for _ in range(spatial)]
        window = {"kernel_shape": size, "strides": [self.pick([1, 2, 3]) for _ in size]}
        if self.rng.random() < 0.2:
            window["auto_pad"] = self.pick(['"SAME_UPPER"', '"SAME_LOWER"'])
        else:
            window |= {"pads": [self.axis(taps) for taps in size * 2], "ceil_mode": self.pick([0, 0, 1])}
        op = self.pick(["MaxPool", "AveragePool", "LpPool"])
        if op == "AveragePool":
            window["count_include_pad"] = self.axis(2)
        return self.node(op, x, **window), spatial + 2

    def step_convolve(self, x, rank):
        x = self.node("Unsqueeze", self.node("Flatten", x, axis=rank - 1), self.ints(1))
        weight = self.node("Constant", value="float[1, 1, 3] {0.5, -1, 2}")
        window = {"pads": [self.axis(3), self.axis(3)], "strides": [self.pick([1, 2])]}
        return self.node(self.pick(["Conv", "ConvTranspose"]), x, weight, **window), 3

    def step_resize(self, x, rank):
        x = self.node("Unsqueeze", self.node("Flatten", x, axis=rank - 1), self.ints(0, 1))
        scales = self.node("Constant", value_floats=[1.0, 1.0, self.pick([1.0, 2.0]), self.pick([0.5, 1.5, 2.0])])
        return self.node("Resize", x, '""', scales, mode=self.pick(['"nearest"', '"linear"'])), 4


STEPS = [step for name, step in vars(_Writer).items() if name.startswith("step_")]
STEPS += [_Writer.step_slice, _Writer.step_slice, _Writer.step_reshape, _Writer.step_window]
