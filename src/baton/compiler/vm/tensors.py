"""Staging tensors and tuples: what the compiler knows of their values, and the statements that compute them.

No staged tensor has `Any` in its type. A size that is unknown when a register receives a tensor gets a symbol, and
that register is the symbol's carrier: a region that needs the size takes the register as an input.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from baton import ir
from baton.base import dims
from baton.base.dims import Size, Symbol
from baton.base.errors import UnsupportedError
from baton.compiler.passes.effects import is_stateful
from baton.compiler.passes.resolve_shapes import depends_on_data, resolve
from baton.compiler.shapes import is_open
from baton.compiler.vm.statements import Block, Graph, Statement
from baton.ir import Call, Constant, Expr, TensorType, TupleType, Type, Var
from baton.ops.dynamic import Measure
from baton.ops.interpreter import StaticValues, known_value
from baton.ops.unary import Copy

_LARGEST_LITERAL = 1 << 16  # Elements. Beyond it, a constant expression is left to the compiler's own folding.


@dataclass(frozen=True, eq=False)
class Fields:
    """A tuple whose fields are known. `whole` is a register that holds it already."""

    items: tuple[Any, ...]
    whole: Expr | None = None


def leaves_of(value: Any) -> list[Any]:
    return [leaf for item in value.items for leaf in leaves_of(item)] if isinstance(value, Fields) else [value]


class Tensors:
    """A staged tensor is a register, or an expression of constants, which each region that uses it folds for itself."""

    def __init__(self) -> None:
        self._static = StaticValues()
        self._registers: set[Expr] = set()
        self._carriers: dict[Symbol, Expr] = {}
        self._names: Counter[str] = Counter()

    def known(self, value: Expr) -> Any:
        array = known_value(value, self._static)
        return None if array is None or array.dtype == object else array

    def register(self, type_: Type | None, name: str, sizes: dict[Symbol, Size] | None = None) -> Var:
        """A new one. A parameter's symbols are entered in `sizes`; those of other values are not to be trusted."""
        if not isinstance(type_, TensorType):
            return Var(name)
        shape: list[Size] = []
        for axis, size in enumerate(type_.shape):
            if sizes is not None and isinstance(size, Symbol):
                size = sizes[size] if size in sizes else sizes.setdefault(size, self._symbol(size.name))
            elif not isinstance(size, int):
                size = self._symbol(f"{name}[{axis}]")
            shape.append(size)
        register = Var(name, TensorType(shape, type_.dtype))
        self._registers.add(register)
        for size in shape:
            if isinstance(size, Symbol):
                self._carriers.setdefault(size, register)
        return register

    def declare(self, register: Var) -> Var:
        """Make a register of a variable whose symbols all have their carriers."""
        self._registers.add(register)
        return register

    def is_register(self, value: Expr) -> bool:
        return value in self._registers

    def _symbol(self, name: str) -> Symbol:
        self._names[name] += 1
        return Symbol(name) if self._names[name] == 1 else self._symbol(f"{name}#{self._names[name]}")

    def unpack(self, block: Block, register: Var, type_: Type | None, sizes: dict[Symbol, Size] | None = None) -> Any:
        if not isinstance(type_, TupleType):
            return register
        items = []
        for index, field in enumerate(type_.fields):
            item = self.register(field, f"{register.name_hint}.{index}", sizes)
            block.append(Statement("field", [item], [register], index))
            items.append(self.unpack(block, item, field, sizes))
        return Fields(tuple(items), register)

    def emit(self, block: Block, op: str, operands: Iterable[Expr], type_: Type | None, value: Any = None) -> Any:
        """Add a statement, and give its result."""
        register = self.register(type_, "value")
        block.append(Statement(op, [register], list(operands), value))
        return self.unpack(block, register, type_)

    def place(self, block: Block, value: Expr) -> Expr:
        """A register that holds `value`."""
        if isinstance(value, Var) or value in self._registers:
            return value
        small = isinstance(value, Constant) or dims.evaluate(value.tensor_type.size, {}) <= _LARGEST_LITERAL
        if small and (array := self.known(value)) is not None:
            placed: Expr = self.emit(block, "constant", [], value.checked_type, array)
        else:
            self._registers.add(placed := Copy()(value))
            block.append(Statement("operator", [placed], []))
        return placed

    def conform(self, block: Block, value: Any, declared: Type | None) -> Any:
        """`value`, known to be no less than `declared` says. Regions check that it is so, if they use it."""
        if isinstance(value, Fields) and isinstance(declared, TupleType):
            pairs = zip(value.items, declared.fields, strict=True)
            return Fields(tuple(self.conform(block, item, field) for item, field in pairs), value.whole)
        if not isinstance(value, Expr) or not isinstance(declared, TensorType | TupleType):
            return value
        if isinstance(actual := value.known_type, TensorType) and isinstance(declared, TensorType):
            sizes = zip(declared.shape, actual.shape, strict=False)
            if actual.rank == declared.rank and all(a == b for a, b in sizes if isinstance(a, int)):
                return value
        return self.emit(block, "move", [self.place(block, value)], declared)

    def operator(self, block: Block, call: Call, args: Sequence[Any], attrs: Any) -> Any:
        """The value of `call`, with these staged arguments and these attributes."""
        if missing := attrs.symbols() - self._carriers.keys():
            raise UnsupportedError(f"the size {min(map(str, missing))} does not follow from the shapes of the inputs")
        staged = Call(call.op, map(_as_expression, args), attrs, span=call.span)
        inputs = self.inputs(staged)
        if staged.known_type is not None and not depends_on_data(staged) and not is_open(staged.known_type):
            results: list[Expr] = []
            value = _split(staged, staged.known_type, lambda leaf, _: leaf, results)
            if inputs or is_stateful(attrs.op):
                self._registers.update(results)
                block.append(Statement("operator", results, inputs))
            return value
        if staged.known_type is not None:
            with ir.located(call.span):
                simpler = self._simpler(staged)
            if simpler is not None:
                return self._graph(block, simpler)
            if isinstance(attrs, Measure):
                return self.emit(block, "measure", [self.place(block, args[0])], staged.known_type)
        # Symbols are not enough for its type rule, so it is a region of its own, and its results get new ones.
        outputs: list[Expr] = []
        results = []
        _split(staged, call.checked_type, lambda leaf, _: leaf, outputs)
        value = _split(staged, call.checked_type, lambda _, type_: self.register(type_, "value"), results)
        block.append(Statement("region", results, inputs, Graph(inputs, outputs, needs_shapes=True)))
        return value

    def control(self, block: Block, call: Call) -> list[Expr]:
        """The results of a native branch or loop. It runs with the program, even if its operands are constants."""
        results: list[Expr] = [ir.TupleGetItem(call, index) for index in range(len(call.attrs.result.fields))]
        if results:
            self._registers.update(results)
            block.append(Statement("operator", results, self.inputs(call)))
        return results

    def subgraph(self, block: Block, region: Any, args: Sequence[Expr], types: Sequence[TensorType]) -> list[Expr]:
        """The results of a back end's `region`. The machine checks them against `types`, so their symbols hold."""
        results: list[Expr] = [self.register(t, "value") if is_open(t) else Var("value", t) for t in types]
        self._registers.update(results)
        block.append(Statement("region", list(results), [self.place(block, arg) for arg in args], region))
        return results

    def _simpler(self, call: Call) -> Expr | None:
        if depends_on_data(call):
            return resolve(call, self._static)
        if any(is_open(arg.checked_type, dims.Dim) for arg in call.args):
            return None
        expansion: Expr | None = call.attrs.expand(*call.args)
        return expansion

    def _graph(self, block: Block, expr: Expr) -> Any:
        """Stage an expansion, which is a graph of operators over staged tensors."""
        done: dict[Expr, Any] = {}
        for node in ir.post_order(expr, self._registers):
            args = [done.get(child, child) for child in node.children]
            match node:
                case Call():
                    done[node] = self.conform(block, self.operator(block, node, args, node.attrs), node.checked_type)
                case ir.Tuple():
                    done[node] = Fields(tuple(args))
                case ir.TupleGetItem():
                    done[node] = args[0].items[node.index]
        return done.get(expr, expr)

    def inputs(self, call: Call) -> list[Expr]:
        """The registers among its arguments, and the carriers of the symbols that their shapes do not give."""
        inputs = [leaf for leaf in ir.leaves(*call.args) if leaf in self._registers]
        sizes = {size for leaf in inputs for size in leaf.tensor_type.shape}
        needed = call.attrs.symbols().union(*map(dims.symbols, sizes)) - sizes
        return list(dict.fromkeys([*inputs, *(self._carriers[symbol] for symbol in sorted(needed, key=str))]))


def _as_expression(value: Any) -> Any:
    return ir.Tuple(map(_as_expression, value.items)) if isinstance(value, Fields) else value


def _split(expr: Expr, type_: Type, convert: Callable[[Expr, Type], Expr], leaves: list[Expr]) -> Any:
    """`expr` as a staged value, each tensor of which goes through `convert` and is added to `leaves`."""
    if isinstance(type_, TupleType):
        return Fields(tuple(_split(ir.TupleGetItem(expr, i), t, convert, leaves) for i, t in enumerate(type_.fields)))
    leaves.append(convert(expr, type_))
    return leaves[-1]
