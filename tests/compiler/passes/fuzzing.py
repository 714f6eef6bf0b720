"""Random well-typed graphs, for comparing optimized native code with the interpreter. `tools/fuzz.py` runs many.

A graph grows a step at a time. A step is an operator's case from `ops/cases` whose operands are earlier values, a layer
from `graphs.random_step`, or an idiom that the passes rewrite. Each value is also computed with a rounding error in
either direction, which gives its tolerance. A step that turns rounding into a different answer, such as `floor` next to
a whole number, is drawn again.
"""

import random
from dataclasses import dataclass
from functools import cache

import numpy as np
from compiler.passes.graphs import random_step
from ops.drawing import ALL, FLOATS, Draw, all_cases
from support import assert_close

import baton
import baton.compiler  # Registers every operator that the compiler knows.
from baton import ir
from baton.base import dims, dtypes
from baton.ops import interpreter
from baton.ops.interpreter.evaluate import Closure, Frame

ROUNDING = {"bfloat16": 8e-3, "float16": 1e-3, "float32": 1e-5, "float64": 1e-12}
MOST_ELEMENTS = 6000
# The passes know these operators best, so they meet more often.
USUAL = {"binary": 4, "reduction": 5, "shape": 8, "slicing": 4, "activation": 4, "indexing": 10, "matmul": 4}
USUAL |= {"padding": 3, "normalization": 3, "like": 2, "unary": 2, "window": 2}


@cache
def weighted_cases():
    cases = [case for case in all_cases() if not case.operator.startswith("baton.") or case.operator == "baton.gelu"]
    cases.sort(key=lambda case: case.operator)
    return cases, [USUAL.get(case.build.__module__.rpartition(".")[2], 1) for case in cases]


def op(name, *args, **attributes):
    return ir.Op.get(name).build(*args, **attributes)


def leaves(expr):
    if isinstance(expr.checked_type, ir.TupleType):
        return [leaf for i in range(len(expr.checked_type.fields)) for leaf in leaves(ir.TupleGetItem(expr, i))]
    return [expr]


def magnitude(array):
    array = np.abs(array.astype(np.float64))
    return array[np.isfinite(array)].max(initial=0)


@dataclass
class Graph:
    params: list
    inputs: dict
    steps: list
    outputs: list
    tolerances: dict
    finite: bool

    def module(self, outputs=None):
        return ir.IRModule.from_expr(ir.Function(self.params, ir.Tuple(outputs or self.outputs)))

    def check(self, outputs=None):
        """Raises if compiled code and the interpreter disagree. Winograd convolution may spread a NaN."""
        module = self.module(outputs)
        actual = baton.compile(module, threads=2, exact=not self.finite).run(self.inputs)
        expected = interpreter.run(module, self.inputs)
        for name, output in zip(expected, outputs or self.outputs, strict=True):
            assert_close(actual[name], expected[name], self.tolerances[output])


class Growth(Draw):
    """A `Draw` whose tensors are mostly values that the graph already has, bent to the shape that a case asks for."""

    def __init__(self, seed):
        super().__init__("", np.random.default_rng(seed), "float32")
        self.random, self.params, self.values, self.tolerances = random.Random(seed), [], [], {}
        self.special = self.chance(0.25)
        share = self.choice(0, 0, 0, 0.3, 1)
        sizes = {dims.Symbol(f"n{size}"): size for size in range(2, 34) if self.chance(share)}
        self.symbols = {size: symbol for symbol, size in sizes.items()}
        self.frames = [Frame(ir.IRModule(), sizes=sizes) for _ in range(3)]  # As it is, rounded up, and rounded down.

    def chance(self, probability):
        return self.random.random() < probability

    def recent(self):
        return self.values[-1] if self.chance(0.75) else self.random.choice(self.values)

    def value(self, expr, frame=0):
        return interpreter.call(Closure(ir.Function([], expr), self.frames[frame]), [])

    def shape(self, least=0, most=4):
        if self.values and least <= len(shape := self.value(self.recent()).shape) <= most and 0 not in shape:
            return shape if self.chance(0.85) else self.shuffled(shape)
        return super().shape(least, most)

    def array(self, shape=None, dtype=None, *, special=False, **bounds):
        array = super().array(shape, dtype, special=special and self.special, **bounds)
        if special and self.special and array.dtype.name in dtypes.INTEGERS and bounds.get("low") is None:
            ends = np.array([np.iinfo(array.dtype).min, np.iinfo(array.dtype).max], array.dtype)
            return np.where(self.rng.random(array.shape) < 0.2, self.rng.choice(ends, array.shape), array)
        return array

    def input(self, array, *, fixed=False):
        if self.values and self.chance(0.3):
            return ir.Constant(array)
        shape = [size if fixed else self.symbols.get(size, size) for size in array.shape]
        param = ir.var(f"x{len(self.params)}", shape=shape, dtype=array.dtype.name)
        self.params.append(param)
        self.inputs[param.name_hint] = array
        for frame in self.frames:
            frame.values[param] = array
        return param

    def tensor(self, shape=None, dtype=None, *, fixed=False, low=None, high=None, special=False):
        array = self.array(shape, dtype, low=low, high=high, special=special)
        if self.values and not fixed and array.size and self.chance(self.reuse):
            source, self.reuse = self.recent(), 0.4
            known = self.value(source).astype(np.float64)
            tame = magnitude(known) < 100 or (special and source.tensor_type.dtype not in FLOATS)
            if known.size and tame and (special or np.isfinite(known).all()):
                result = self.bent(self.converted(source, known, array.dtype.name), known.shape, array.shape)
                result = self.as_after_convolution(result) if array.ndim > 2 and self.chance(0.2) else result
                return result if low is None else op("clip", result, low, high)
        return self.input(array, fixed=fixed)

    def as_after_convolution(self, x):
        """The same values, behind the transpose that the layout pass sinks through later operators."""
        last = x.tensor_type.rank - 1
        moved = op("transpose", x, (0, *range(2, last + 1), 1))
        return op("transpose", op("maximum", moved, moved), (0, last, *range(1, last)))

    def converted(self, x, known, dtype):
        if x.tensor_type.dtype in FLOATS and dtype in dtypes.INTEGERS:  # Out of range, the cast is undefined.
            x = op("where", op("isfinite", x), x, op("zeros_like", x)) if not np.isfinite(known).all() else x
            x = op("abs", x) if dtype in dtypes.UNSIGNED else x
        return x if x.tensor_type.dtype == dtype else op("cast", x, dtype)

    def bent(self, x, old, new):
        if old == new:
            return x
        if sorted(old) == sorted(new) and self.chance(0.7):
            return op("transpose", x, np.argsort(old)[np.argsort(np.argsort(new))])
        if np.prod(old) == np.prod(new):
            return op("reshape", x, new)
        if len(old) != len(new) or self.chance(0.2):
            flat = self.bent(op("reshape", x, [-1]), (int(np.prod(old)),), (int(np.prod(new)),)) if old != () else x
            return op("broadcast_to", x, new) if old == () else op("reshape", flat, new)
        if any(a > b for a, b in zip(old, new, strict=True)):
            starts = [self.integer(0, max(a - b, 0)) for a, b in zip(old, new, strict=True)]
            x = op("strided_slice", x, starts, np.add(starts, new))
        missing = [max(b - a, 0) for a, b in zip(old, new, strict=True)]
        widths = [(before := self.integer(0, n), n - before) for n in missing]
        mode, zero = self.choice("constant", "constant", "edge", "wrap"), ir.const(0, x.tensor_type.dtype)
        return op("nn.pad", x, zero, widths, mode) if any(missing) else x

    def from_case(self):
        [case] = self.random.choices(*weighted_cases())
        latest = self.values[-1].tensor_type.dtype if self.values else "float32"
        keep = latest in case.dtypes and self.chance(0.85 if self.values else 0.55)
        self.name, self.dtype, self.reuse = case.operator, latest if keep else self.choice(*case.dtypes), 0.95
        symbols, self.symbols = self.symbols, self.symbols if case.symbolic else {}
        try:
            return case.build(self)
        except AttributeError:  # The case asks for the name of a variable, and was given a call.
            return None
        finally:
            self.symbols = symbols

    def layer(self):
        large = (1, self.choice(16, 19, 32), *self.integers(2, 8, 13))  # Enough for Winograd, and for two threads.
        start = self.choice(large, self.integers(4, 1, 9))
        x = self.recent() if self.values else self.input(self.array(start, "float32"))
        shape, other = x.tensor_type.shape, self.recent() if self.values else x
        suits = len(shape) == 4 and all(isinstance(size, int) and size for size in shape[1:])
        return random_step(self.random, x, other) if suits and x.tensor_type.dtype == "float32" else None

    def idiom(self):
        x, other = self.recent(), self.recent()
        dtype, shape = x.tensor_type.dtype, self.value(x).shape

        def constant():
            sizes = self.choice((), self.shrunk(shape), (*shape[1:2], *[1] * len(shape[2:])), (1, *self.shrunk(shape)))
            array = self.array(sizes, dtype, special=True)
            return ir.Constant(self.choice(array, array, np.full_like(array, self.choice(0, 1, 1, 2))))

        def arithmetic(a, b):
            name = self.choice("add", "add", "multiply", "multiply", "subtract", "divide", "maximum", "minimum")
            return op(name, *self.shuffled([a, b]))

        def widened(y):
            kinds = FLOATS if y.tensor_type.dtype in FLOATS else ALL
            return op("cast", y, self.choice(*kinds))

        def transposed(y):
            return op("transpose", y, self.shuffled(range(y.tensor_type.rank)))

        return self.choice(
            lambda: arithmetic(x, constant()),
            lambda: arithmetic(arithmetic(x, constant()), constant()),
            lambda: arithmetic(x, arithmetic(constant(), constant())),
            lambda: arithmetic(x, other),
            lambda: arithmetic(x, op(self.choice("sum", "max"), x, self.axes(len(shape) or 1), keepdims=True)),
            lambda: op("where", op(self.choice("less", "equal"), x, constant()), x, self.choice(other, constant())),
            lambda: op("clip", op(self.choice("nn.relu", "negative"), x), self.choice(-1, 0, 1), self.choice(0, 6)),
            lambda: op("concatenate", self.shuffled([x, other, x]), self.axis(len(shape) or 1)),
            lambda: widened(widened(x)),
            lambda: transposed(arithmetic(transposed(x), ir.const(2, dtype))),
        )()

    def pieces(self):
        """A layer as exporters spell it out, or something that is nearly that layer."""
        x, other = self.recent(), self.recent()
        shape, dtype = self.value(x).shape, x.tensor_type.dtype
        if dtype not in FLOATS or not shape or not np.isfinite(dtypes.widen(self.value(x))).all():
            return None

        def nearly(right, wrong):
            return wrong if self.chance(0.15) else right

        def over_row(name, y):
            return op(name, y, nearly(-1, self.axis(len(shape))), keepdims=nearly(True, False))

        def layer_norm():
            centered = x - over_row("mean", nearly(x, other))
            normal = centered / op("sqrt", over_row("mean", centered * nearly(centered, x)) + 0.1)
            gamma, beta = (self.input(self.array(nearly(shape[-1:], self.shrunk(shape)), dtype)) for _ in range(2))
            return nearly(normal * gamma + beta, (normal + beta) * gamma)

        def log_softmax():
            shifted = x - over_row("max", nearly(x, other))
            return shifted - op("log", over_row("sum", op("exp", nearly(shifted, x))))

        def attention():
            scores = op("nn.batch_matmul", x, nearly(x, other)) * self.choice(1, 0.25, -0.5)
            sizes = self.shrunk((*shape[:-1], *shape[-2:-1]))
            fill = ir.const(self.choice(-np.inf, dtypes.lowest_finite(dtype), -1e4, -2), dtype)
            masked = op("where", self.input(self.array(sizes, "bool")), *self.shuffled([scores, fill]))
            logits = self.choice(scores, masked, scores + self.input(self.array(sizes, dtype)))
            return op("nn.batch_matmul", op("nn.softmax", logits, nearly(-1, -2)), x, transpose_b=False)

        def gelu():
            return x * nearly(0.5, 0.6) * (op("erf", nearly(x, other) / nearly(2**0.5, 1.6)) + nearly(1, 2))

        return self.choice(layer_norm, log_softmax, attention, gelu)()

    def keep(self, expr):
        """Add `expr` to the graph, unless it is too large or too sensitive to rounding."""
        if len(nodes := ir.post_order(expr, self.frames[0].values)) == 0 or isinstance(expr, ir.Constant):
            return
        array = self.value(expr)
        if array.size > MOST_ELEMENTS or array.ndim > 6:
            return
        shaken, tolerance, wide = [self.value(expr, 1), self.value(expr, 2)], None, dtypes.widen(array)
        if array.dtype.name in FLOATS:
            known = {child for node in nodes for child in (node, *node.children) if child in self.frames[0].values}
            sources = [self.value(node) for node in known | {node for node in nodes if isinstance(node, ir.Constant)}]
            copied = np.isin(wide[np.isfinite(wide)], np.concatenate([[0], *(np.float64(s).ravel() for s in sources)]))
            # The interpreter rounds a half-precision value inside a step, and compiled code keeps it in float32.
            inner = {getattr(node.checked_type, "dtype", None) for node in nodes if isinstance(node, ir.Call)}
            rounding = max(ROUNDING[name] for name in {array.dtype.name, *inner.intersection(dtypes.HALVES)})
            error = rounding * magnitude(array) * (not copied.all())
            noise = self.rng.choice([-error, error], array.shape)
            if any(other.shape != array.shape for other in shaken):
                return
            shaken = [np.asarray(a + b).astype(array.dtype) for a, b in zip(shaken, (noise, -noise), strict=True)]
            drift = max(magnitude(dtypes.widen(other) - wide) for other in shaken) / max(magnitude(array), 1)
            tolerance = 4 * (min(drift, 0.03) + ROUNDING[array.dtype.name])
        try:
            for other in shaken:
                assert_close(other, array, 0.03)
        except AssertionError:
            return
        for frame, value in zip(self.frames, (array, *shaken), strict=True):
            frame.values[expr] = value
        self.values.append(expr)
        self.tolerances[expr] = tolerance


def random_graph(seed):
    growth = Growth(seed)
    length, layers = growth.integer(2, 6), growth.choice(0.1, 0.1, 0.1, 0.6)
    while len(growth.values) < length:
        idiom = growth.values and growth.chance(0.3) and growth.choice(growth.idiom, growth.idiom, growth.pieces)
        step = growth.layer if growth.chance(layers) else idiom or growth.from_case
        try:
            with np.errstate(all="ignore"):
                for leaf in leaves(expr) if (expr := step()) is not None else ():
                    growth.keep(leaf)
        except baton.BatonError:  # The step is ill-typed, or divides by zero.
            continue
    used = {child for node in ir.post_order(ir.Tuple(growth.values))[:-1] for child in node.children}
    outputs = [value for value in growth.values if value not in used or growth.chance(0.1)]
    free = set(ir.free_vars(ir.Tuple(growth.values)))
    params = [param for param in growth.params if param in free]
    finite = all(np.isfinite(dtypes.widen(value)).all() for value in growth.frames[0].values.values())
    inputs = {param.name_hint: growth.inputs[param.name_hint] for param in params}
    return Graph(params, inputs, growth.values, outputs, growth.tolerances, finite)
