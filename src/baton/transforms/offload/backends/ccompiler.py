"""A back end that writes plain C loops for elementwise arithmetic. No name or other text of a model reaches the C."""

import math
from collections.abc import Sequence

from baton import ir
from baton.base import dims, dtypes
from baton.base.dims import Dim, Extreme, FloorDiv, Shape, Size
from baton.base.dtypes import Array
from baton.base.errors import UnsupportedError
from baton.compiler.native import memory
from baton.compiler.passes.inline import inline_functions
from baton.ir import Call, Constant, Expr, Function, IRModule, TensorType
from baton.runtime.backends import CSource, Subgraph
from baton.transforms.offload.backends.c_source import CBackend

_TYPES = {"float32": "float", "float64": "double"} | {name: f"{name}_t" for name in dtypes.INTEGERS}
# On floats, and on integers, which are widened to unsigned so that they wrap around. NaN wins every comparison.
_FORMULAS: dict[str, tuple[str, str | None]] = {
    "add": ("a + b", "(uint64_t)a + (uint64_t)b"),
    "subtract": ("a - b", "(uint64_t)a - (uint64_t)b"),
    "multiply": ("a * b", "(uint64_t)a * (uint64_t)b"),
    "divide": ("a / b", None),
    "maximum": ("a > b || a != a ? a : b", "a > b ? a : b"),
    "minimum": ("a < b || a != a ? a : b", "a < b ? a : b"),
    "negative": ("-a", "-(uint64_t)a"),
    "abs": ("a <= 0 ? 0 - a : a", "a < 0 ? -(uint64_t)a : (uint64_t)a"),
    "nn.relu": ("a < 0 ? 0 : a", "a < 0 ? 0 : a"),
    "copy": ("a", "a"),
}
_PRELUDE = """#include <stdint.h>

static inline int64_t size_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t size_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t size_div(int64_t a, int64_t b) { return b ? a / b - (a % b && (a < 0) != (b < 0)) : 0; }
"""
_STEP_PARAMETERS = "const void *const *inputs, void *const *outputs, const void *const *weights, const int64_t *sizes"
_CALLS_PER_PART = 200  # C compilers take quadratic time over a long function.


class CCompiler(CBackend):
    name = "ccompiler"
    operators = tuple(_FORMULAS)
    flags = ("-O3",)
    thread_safe = True

    def objection(self, call: Call) -> str | None:
        if not isinstance(call.op, ir.Op):
            return next(filter(None, map(self.objection, _calls(call.op))), None)
        if call.op.name not in _FORMULAS:
            return f"it writes no C for {call.op.name}"
        dtype = call.tensor_type.dtype
        if dtype not in _TYPES or not _formula(call.op.name, dtype):
            return f"it writes no C for {call.op.name} on {dtype}"
        return None

    def source(self, subgraph: Subgraph) -> CSource:
        function = inline_functions(IRModule({"main": subgraph.function}))["main"]
        for call in _calls(function):
            if reason := self.objection(call):
                raise UnsupportedError(reason + (f", in {str(call.span)!r}" if call.span else ""))
        return _Unit(function).source()


def _calls(root: Expr) -> list[Call]:
    return [node for node in ir.post_order(root) if isinstance(node, Call)]


def _formula(name: str, dtype: str) -> str | None:
    return _FORMULAS[name][dtype in dtypes.INTEGERS]


class _Unit:
    """One loop nest for each kind of step, and an entry that calls them on the inputs, weights and workspace."""

    def __init__(self, function: Function) -> None:
        self._function = function
        shapes = [size for param in function.params for size in param.tensor_type.shape]
        self._sizes = {size: f"sizes[{position}]" for position, size in enumerate(shapes) if isinstance(size, Dim)}
        self._places: dict[Expr, str] = {param: f"inputs[{i}]" for i, param in enumerate(function.params)}
        self._weights: list[Array] = []
        self._kernels: dict[str, str] = {}

    def source(self) -> CSource:
        body, calls = self._function.body, _calls(self._function)
        copies = []
        for number, result in enumerate(body.fields if isinstance(body, ir.Tuple) else [body]):
            if isinstance(result, Call) and result not in self._places:
                self._places[result] = f"outputs[{number}]"
            else:
                copies.append((result, f"outputs[{number}]"))
        workspace_bytes = self._plan_workspace(calls)
        steps = [self._step(call.attrs.op.name, call.args, call.tensor_type, self._places[call]) for call in calls]
        steps += (self._step("copy", [result], result.tensor_type, place) for result, place in copies)

        lines = [
            _PRELUDE,
            *(f"static __attribute__((noinline)) void {name}{text}" for text, name in self._kernels.items()),
        ]
        parts = range(math.ceil(len(steps) / _CALLS_PER_PART))
        for part in parts:
            chunk = steps[part * _CALLS_PER_PART :][:_CALLS_PER_PART]
            lines += [f"static void part{part}({_STEP_PARAMETERS}, char *workspace) {{", *chunk, "}\n"]
        lines.append(f"int32_t BATON_ENTRY({_STEP_PARAMETERS}, void *workspace) {{")
        lines += (f"    part{part}(inputs, outputs, weights, sizes, workspace);" for part in parts)
        return CSource("\n".join([*lines, "    return 0;", "}\n"]), self._weights, workspace_bytes)

    def _plan_workspace(self, calls: Sequence[Call]) -> Size:
        lifetimes: dict[Expr, memory.Lifetime] = {}
        for step, call in enumerate(calls):
            for arg in call.args:
                if arg in lifetimes:
                    lifetimes[arg].last = step
            if call not in self._places:
                lifetimes[call] = memory.Lifetime(call.tensor_type.bytes, step, step)
        offsets, total = memory.plan(list(lifetimes.values()))
        self._places |= {call: f"workspace + {self._size(offsets[life])}" for call, life in lifetimes.items()}
        return total

    def _step(self, operator: str, args: Sequence[Expr], result: TensorType, place: str) -> str:
        if result.dtype not in _TYPES:
            raise UnsupportedError(f"it writes no C for {result.dtype}")
        text = self._kernel(operator, [arg.tensor_type.shape for arg in args], result)
        name = self._kernels.setdefault(text, f"kernel{len(self._kernels)}")
        return f"    {name}(sizes, {', '.join([place, *map(self._place, args)])});"

    def _place(self, node: Expr) -> str:
        if isinstance(node, Constant) and node not in self._places:
            self._places[node] = f"weights[{len(self._weights)}]"
            self._weights.append(node.value)
        return self._places[node]

    def _kernel(self, operator: str, shapes: Sequence[Shape], result: TensorType) -> str:
        """Its text, from the parameters on."""
        kind, names, full = _TYPES[result.dtype], "ab"[: len(shapes)], result.shape
        if all(shape == full or dims.product(shape) == 1 for shape in shapes):
            shapes, full = [(dims.product(shape),) for shape in shapes], (result.size,)
        lines = [f"(const int64_t *sizes, void *restrict out{''.join(f', const void *{name}s' for name in names)}) {{"]
        lines += (f"    for (int64_t i{axis} = 0; i{axis} < {self._size(n)}; i{axis}++)" for axis, n in enumerate(full))
        lines.append("    {")
        for name, shape in zip(names, shapes, strict=True):
            lines.append(f"        {kind} {name} = ((const {kind} *){name}s)[{self._index(shape, full)}];")
        lines.append(
            f"        (({kind} *)out)[{self._index(full, full)}] = ({kind})({_formula(operator, result.dtype)});"
        )
        return "\n".join([*lines, "    }", "}\n"])

    def _index(self, shape: Shape, full: Shape) -> str:
        terms = []
        for position, size in enumerate(shape):
            axis = len(full) - len(shape) + position
            if size != 1:  # A symbolic size may still turn out to be 1, and broadcast.
                index = f"i{axis}" if size == full[axis] else f"size_min(i{axis}, {self._size(size - 1)})"
                terms.append(f"{index} * {self._size(dims.product(shape[position + 1 :]))}")
        return " + ".join(terms) or "0"

    def _size(self, size: Size) -> str:
        if not isinstance(size, Dim):
            return str(int(size))
        if size in self._sizes:
            return self._sizes[size]
        if isinstance(size, Extreme):
            return f"size_{size.kind}({', '.join(map(self._size, size.operands))})"
        if isinstance(size, FloorDiv):
            return f"size_div({self._size(size.numerator)}, {self._size(size.divisor)})"
        products = (" * ".join([str(int(factor)), *map(self._size, atoms)]) for atoms, factor in size.terms.items())
        return f"({' + '.join(products)})"
