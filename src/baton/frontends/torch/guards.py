"""What the tracer assumed of the inputs, as checks that the model makes on each run."""

import ast
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import product
from typing import Any

from baton import ir
from baton.base import dims
from baton.base.errors import InputError, UnsupportedError
from baton.frontends.torch.registry import tensor
from baton.frontends.torch.sizes import Bound, Inexpressible, SizeConverter, application
from baton.frontends.torch.values import Path
from baton.ir import Expr, Op
from baton.ops.annotation import After, StopFusion
from baton.ops.assumption import Assume
from baton.ops.binary import Where
from baton.ops.dynamic import required
from baton.ops.shape import reshape

Check = Callable[[Expr], Expr]  # Gives a value back, to be had only if some condition holds.

# As in `L['batch'].tokens.size()[1]`: the keys that lead to an input, and the axis unless it is a number.
_INPUT = re.compile(r"\bL((?:\[(?:'[^']*'|\d+)\]|\.\w+\b(?!\())+)(?:\.size\(\)\[(\d+)\])?")
_ABOUT_MEMORY = re.compile(r"\.(stride|storage_offset)\(")
_FLOAT_FUNCTIONS = "sqrt log2 sin cos tan sinh cosh tanh asin acos atan"
_OPERATORS = {
    **{name: name for name in f"add abs floor ceil trunc {_FLOAT_FUNCTIONS}".split()},
    "sub": "subtract",
    "mult": "multiply",
    "div": "divide",
    "floordiv": "floor_divide",
    "mod": "floor_mod",
    "usub": "negative",
    "pow": "power",
    "max": "maximum",
    "min": "minimum",
    "round": "baton.round_even",
    "eq": "equal",
    "noteq": "not_equal",
    "lt": "less",
    "lte": "less_equal",
    "gt": "greater",
    "gte": "greater_equal",
    "and": "logical_and",
    "or": "logical_or",
    "not": "logical_not",
    "bitand": "bitwise_and",
    "bitor": "bitwise_or",
    "bitxor": "bitwise_xor",
    "float": "copy",
}


def asserting(ok: Expr | bool, fault: str) -> Check:
    """`ok` has one element. It is looked at in a kernel of its own, which runs even if the value is empty."""
    fault = fault.translate(str.maketrans("{}", "()"))  # Braces would stand for a value.
    signal = StopFusion()(required(tensor(0, "int64"), reshape(tensor(ok, "bool"), ()), fault))
    return lambda value: After()(value, signal)


def checked(values: Iterable[Any], checks: Sequence[Check]) -> list[Any]:
    return [reduce(lambda x, check: check(x), checks, value) if isinstance(value, Expr) else value for value in values]


def _computed(node: ast.expr, values: Mapping[str, Expr]) -> Expr:
    """Python's arithmetic, in int64 and float64."""
    match node:
        case ast.Constant(int() | float() as value):
            return tensor(value, {bool: "bool", int: "int64", float: "float64"}[type(value)])
        case ast.Name(name) if name in values:
            return values[name]
        case ast.Name("inf") | ast.Attribute(_, "inf"):
            return tensor(math.inf, "float64")
        case ast.IfExp(test, body, orelse):
            return Where()(_computed(test, values), *_promoted([_computed(arm, values) for arm in (body, orelse)]))
    name, arguments = application(node)
    name = name.lstrip("_").removeprefix("sym_")
    if name not in _OPERATORS or (name == "round" and len(arguments) > 1):
        raise Inexpressible
    is_rounding, build = name in ("floor", "ceil", "trunc", "round"), Op.get(_OPERATORS[name]).build
    in_floats = is_rounding or name in ("div", "float", *_FLOAT_FUNCTIONS.split())
    operands = _promoted([_computed(argument, values) for argument in arguments], in_floats)
    result = reduce(build, operands) if len(operands) > 1 else build(*operands)
    return tensor(result, "int64") if is_rounding else result


def _promoted(operands: list[Expr], in_floats: bool = False) -> list[Expr]:
    if in_floats or any(x.tensor_type.dtype == "float64" for x in operands):
        return [tensor(x, "float64") for x in operands]
    return operands


def _plain(keys: str) -> str:
    return re.sub(r"[\W_]+", "_", keys).strip("_")


class Guards:
    """`examples` are PyTorch's stand-ins for `params`, and `paths` lead to them from the arguments of `forward`."""

    def __init__(
        self, sizes: SizeConverter, params: Mapping[str, ir.Var], examples: Mapping[str, Any], paths: Mapping[str, Path]
    ) -> None:
        self._sizes, self._params, self._examples, self._paths = sizes, params, examples, paths
        self._numbers = {name: example for name, example in examples.items() if not hasattr(example, "shape")}
        self._values: dict[str, Expr] = {str(example): params[name] for name, example in self._numbers.items()}
        self._values |= {symbol: tensor(size, "int64") for symbol, size in sizes.names.items()}

    def apply(self, program: Any, guards: Iterable[str]) -> tuple[dict[str, Expr], list[Check]]:
        """The inputs under the conditions that are whole-number arithmetic on sizes, and checks for the others."""
        bounds, checks = list[Bound](), list[Check]()
        for name, example in self._examples.items():
            traced = map(self._sizes.size, getattr(example, "shape", ()))
            bounds += zip(traced, self._params[name].tensor_type.shape, strict=True)
        for name, example in self._numbers.items():
            if (value := self._values[str(example)]) is not self._params[name]:
                same = Op.get("equal").build(value, self._params[name])
                checks.append(asserting(same, f"the program was exported for one value of {name} with each shape"))
        fields = program.graph_module.meta.get("treespec_namedtuple_fields", {}).values()
        for guard in dict.fromkeys(guard for guard in guards if not _ABOUT_MEMORY.search(guard)):
            condition = _INPUT.sub(lambda reference: self._in_symbols(reference, fields), guard)
            if (found := self._sizes.bounds(condition)) is not None:
                bounds += found
            elif {"L", *self._values}.intersection(re.findall(r"\w+", condition)):
                checks.append(self._check(condition, guard))
        return self._assuming(bounds), checks

    def ranges(self, program: Any, free_up_to: int) -> Iterator[str]:
        """Those of the inputs' symbols. The graph itself asserts those of the sizes that depend on data."""
        for size, limits in program.range_constraints.items():
            if all(str(symbol) in self._values for symbol in size.free_symbols):
                if limits.lower.is_Integer and limits.lower > free_up_to:
                    yield f"{size} >= {limits.lower}"
                if limits.upper.is_Integer:
                    yield f"{size} <= {limits.upper}"

    def _in_symbols(self, reference: re.Match[str], fields: Iterable[Sequence[str]]) -> str:
        """A file has the members of a named tuple by their places, and its guards have them by their `fields`."""

        def spellings(path: Path) -> set[str]:
            keys = [[str(key), *(each[int(key)] for each in fields if key in range(len(each)))] for key in path]
            return {_plain("_".join(route)) for route in product(("", "kwargs"), *keys)}

        found = [x for name, x in self._examples.items() if _plain(reference[1]) in spellings(self._paths[name])]
        if len(found) != 1:
            return reference[0]
        return f"({found[0] if reference[2] is None else found[0].shape[int(reference[2])]})"

    def _check(self, condition: str, guard: str) -> Check:
        try:
            ok = _computed(ast.parse(condition, mode="eval").body, self._values)
        except (Inexpressible, SyntaxError, TypeError):
            raise UnsupportedError(f"the program is right only if {guard}, which Baton cannot check") from None
        return asserting(ok, f"the inputs are outside those that the program was exported for: it needs {guard}")

    def _assuming(self, bounds: Iterable[Bound]) -> dict[str, Expr]:
        doubtful = [(a, b) for a, b in dict.fromkeys(bounds) if dims.ANY not in (a, b) and not dims.nonnegative(a - b)]
        for a, b in doubtful:
            if not dims.at_least(a, b):
                raise InputError(f"the shapes are outside those that the program was exported for: it needs {a} >= {b}")
        if not doubtful:
            return dict(self._params)
        with ir.located(ir.Span(ir.SourceName("the sizes that torch.export allowed"))):
            assume = Assume(*zip(*doubtful, strict=True))
            return {name: assume(param) for name, param in self._params.items()}
