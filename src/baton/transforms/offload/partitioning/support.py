"""Who may take an operation, and why the others may not."""

from collections.abc import Iterable, Sequence

from baton import ir
from baton.base.dims import Symbol
from baton.base.errors import ArgumentError, BatonError, suggestion
from baton.compiler.passes.integers.conversion import is_float
from baton.ir import Call, Expr, Function, IRModule, Op, is_operator_call
from baton.ir.patterns.nodes import ExprPattern, parts_of
from baton.ir.types import is_data
from baton.ops.assumption import Assume
from baton.ops.convolution import Filtering
from baton.ops.matmul import Dense, Matmul
from baton.ops.qnn.products import QuantizedProduct
from baton.runtime.backends import Arithmetic, Backend, backend_names, find_backend
from baton.transforms.offload.partitioning import sizes
from baton.transforms.offload.partitioning.annotate_target import takes
from baton.transforms.offload.partitioning.composites import entries
from baton.transforms.offload.partitioning.dataflow import name_of
from baton.transforms.offload.partitioning.registry import PatternTable, pattern_tables

NOT_QUANTIZED = "it gets only integers, and this is not quantized"


class _Declared(Backend):
    """A compiler that is known only by what Relay programs have registered under its name."""

    def __init__(self, name: str) -> None:
        self.name = name

    def objection(self, call: Call) -> str | None:
        if isinstance(call.op, Function) or takes(self.name, call):
            return None
        if call.attrs.op.has_attr(f"target.{self.name}"):
            return f"its target.{self.name} predicate rejects this {name_of(call)}"
        return f"{name_of(call)} is not among its operators"

    def patterns(self) -> Sequence[tuple[object, ...]]:
        table: PatternTable = pattern_tables.get(self.name, ())
        return entries(table)


class Candidate:
    """A back end, as partitioning consults it."""

    def __init__(self, given: str | Backend | type[Backend]) -> None:
        is_declared = isinstance(given, str) and given not in backend_names() and _is_declared(given)
        self._backend = _Declared(str(given)) if is_declared else find_backend(given)
        self.name = self._backend.name
        self.patterns = entries(self._backend.patterns())
        self._composites = {name for name, _, _ in self.patterns}
        parts = (part for _, pattern, _ in self.patterns for part in parts_of(pattern))
        self.in_patterns = {p.expr.name for p in parts if isinstance(p, ExprPattern) and isinstance(p.expr, Op)}
        self.arithmetic = arithmetic_of(self._backend)
        self.takes_floats = True

    @property
    def gets_integers(self) -> bool:
        """Whether quantized layers are converted for it. With shifts, the quantizer makes integer ones itself."""
        return not (self.arithmetic.qdq or self.arithmetic.shifts)

    @property
    def names_integers(self) -> bool:
        """Whether it names products by their integer operators alone. Then its `add` is not a quantized one."""
        named = (Op.registry.get(name) for name in (*self._backend.operators, *self.in_patterns))
        kinds = (op.definition for op in named if op)
        products = [kind for kind in kinds if issubclass(kind, QuantizedProduct | Filtering | Dense | Matmul)]
        return bool(products) and all(issubclass(each, QuantizedProduct) for each in products)

    def objection(self, operation: Call) -> str | None:
        objection = self.own_objection(operation)
        if not self.takes_floats and not objection and any(map(reads_floats, operator_calls(operation))):
            return NOT_QUANTIZED
        return objection

    def own_objection(self, operation: Call) -> str | None:
        if isinstance(operation.op, Function) and not self.knows(operation):
            return f"{name_of(operation)} is not among its patterns"
        try:
            objection = self._backend.objection(operation)
        except Exception as error:
            place = f" at {operation.span}" if operation.span else ""
            cause = str(error) if isinstance(error, BatonError) else repr(error)
            raise BatonError(f"the back end {self.name!r} failed on {name_of(operation)}{place}: {cause}") from error
        if not isinstance(objection, str | None):
            raise BatonError(f"objection() of the back end {self.name!r} gave {objection!r}, not a reason or None")
        if self.is_stock(objection) and name_of(operation) in self.in_patterns:
            return f"{objection}, and no pattern matches here"
        return objection if objection is None else objection or "it gives no reason"

    @staticmethod
    def is_stock(objection: str | None) -> bool:
        """Whether it says only that the back end never names the operator."""
        return bool(objection and " is not among its operators" in objection)

    def knows(self, composite: Call) -> bool:
        return name_of(composite) in self._composites or takes(self.name, composite)


def arithmetic_of(backend: Backend) -> Arithmetic:
    if not isinstance(backend.arithmetic, Arithmetic):
        raise BatonError(f"the arithmetic of {backend.name!r} must be a baton.Arithmetic, not {backend.arithmetic!r}")
    return backend.arithmetic


def _is_declared(name: str) -> bool:
    return name in pattern_tables or any(op.has_attr(f"target.{name}") for op in Op.registry.values())


def listed(names: Iterable[str] | None, option: str) -> list[str]:
    """What the user gave for an option that takes one name or several."""
    if names is None or isinstance(names, str):
        return [] if names is None else [names]
    if not isinstance(names, Iterable):
        raise ArgumentError(f"{option} must be a name, or several, not {names!r}")
    return list(names)


class Withheld:
    """The operators and layers that the user keeps on the host."""

    def __init__(self, names: Iterable[str], module: IRModule, action: str = "withhold {!r}") -> None:
        self._names = list(names)
        if not self._names:
            return
        nodes = (node for function in module.functions.values() for node in ir.post_order(function))
        known = {*Op.registry, *(str(node.span) for node in nodes if node.span)}
        for name in self._names:
            if not isinstance(name, str) or name not in known:
                nearest = suggestion(str(name), known)
                raise BatonError(
                    f"cannot {action.format(name)}, which is no operator and no layer of the model{nearest}"
                )

    def reason(self, operation: Call) -> str | None:
        for call in operator_calls(operation) if self._names else ():
            if name_of(call) in self._names:
                return f"{name_of(call)} is withheld"
            if call.span and str(call.span) in self._names:
                return f"the layer {call.span} is withheld"
        return None


def operator_calls(operation: Call) -> list[Call]:
    """The operation itself, or the calls in its function."""
    nodes = ir.post_order(operation.op) if isinstance(operation.op, Function) else [operation]
    return [node for node in nodes if is_operator_call(node)]


def reads_floats(call: Call) -> bool:
    """Whether it is an operator that computes with floats. A scale does not count."""
    return is_operator_call(call) and not name_of(call).startswith("qnn.") and any(map(is_float, ir.leaves(*call.args)))


def unsupported_reason(operation: Call, told: dict[Symbol, Expr]) -> str | None:
    """Why no subgraph can hold `operation`, in a function whose parameters give away the sizes `told`."""
    if not all(is_data(node.checked_type) for node in (operation, *operation.args)):
        return "it handles a value that is not a tensor"
    if isinstance(operation.attrs, Assume):
        return "it checks the sizes of the inputs"
    if lacking := sizes.needed_by(operation) - told.keys():
        lacking -= sizes.told_by(operation.args).keys()
    return f"the size {min(map(str, lacking))} does not follow from the shape of any input" if lacking else None
