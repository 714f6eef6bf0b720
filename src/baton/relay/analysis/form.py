"""Whether a program or a type is put together as the language demands, and which parts of the language it uses."""

from enum import IntEnum

from baton import ir
from baton.base.errors import TypeCheckError
from baton.ir import Expr, IRModule, Type, TypeKind, Var
from baton.ir.coverage import unmatched_cases
from baton.ir.relations import TypeRelation
from baton.ir.traversal import binders

__all__ = ["Feature", "check_constant", "check_kind", "detect_feature", "unmatched_cases", "well_formed"]


def well_formed(expr: Expr) -> bool:
    """Whether each variable is bound at most once, and if it is bound, used only where it is in scope."""
    bound = [variable for node in ir.post_order(expr) for variable in binders(node)]
    return len(set(bound)) == len(bound) and ir.drive(_ScopeCheck(bound).visit(expr))


class _ScopeCheck:
    def __init__(self, bound: list[Var]) -> None:
        self._bound = set(bound)
        self._open: dict[Var, int] = {}  # The variables in scope, and how deep each is.
        self._needs: dict[Expr, list[Var]] = {}  # The innermost variable that a node uses, for when it is met again.

    def visit(self, node: Expr) -> ir.Steps[bool]:
        if node not in self._needs:
            needs = [node] if isinstance(node, Var) and node in self._bound else []
            for variables, part in _scoped_parts(node):
                self._open.update(dict.fromkeys(variables, len(self._open)))
                if not (yield self.visit(part)):
                    return False
                for variable in variables:
                    del self._open[variable]
                needs += [variable for variable in self._needs[part] if variable in self._open]
            self._needs[node] = sorted(needs, key=lambda variable: self._open.get(variable, 0))[-1:]
        return all(variable in self._open for variable in self._needs[node])


def _scoped_parts(node: Expr) -> list[tuple[list[Var], Expr]]:
    match node:
        case ir.Let():
            return [([node.var] if isinstance(node.value, ir.Function) else [], node.value), ([node.var], node.body)]
        case ir.Function():
            return [(list(node.params), node.body)]
        case ir.Match():
            return [([], node.data), *((clause.lhs.variables, clause.rhs) for clause in node.clauses)]
    return [([], child) for child in node.children]


def check_constant(expr: Expr) -> bool:
    """Whether `expr` is a constant, or a tuple of such."""
    return all(isinstance(node, ir.Constant | ir.Tuple) for node in ir.post_order(expr))


def check_kind(t: Type | ir.TypeData, mod: IRModule | None = None) -> TypeKind:
    """The kind of `t`. Raises if some part of it has a kind that does not suit its place."""

    def require(part: Type, kind: TypeKind) -> None:
        if (found := check_kind(part, mod)) != kind:
            raise TypeCheckError(f"in {t}, {part} has the kind {found.name}, and should have {kind.name}")

    if isinstance(t, ir.TypeVar | ir.GlobalTypeVar | ir.IncompleteType):
        return t.kind
    if isinstance(t, ir.TypeData):
        require(t.header, TypeKind.AdtHandle)
        for part in (*t.type_vars, *(field for case in t.constructors for field in case.inputs)):
            require(part, TypeKind.Type)
        return TypeKind.TypeData
    parts = t.children
    if isinstance(t, ir.TypeCall):
        if not isinstance(t.func, ir.GlobalTypeVar):
            raise TypeCheckError(f"in {t}, {t.func} is given arguments, and is not the name of a data type")
        require(t.func, TypeKind.AdtHandle)
        if len(parts := t.args) != (count := len((mod or IRModule())[t.func].type_vars)):
            raise TypeCheckError(f"{t.func} takes {count} type arguments, and is given {len(parts)}")
    for part in parts:
        require(part, TypeKind.Type)
    for constraint in t.type_constraints if isinstance(t, ir.FuncType) else ():
        require(constraint, TypeKind.Constraint)
    return TypeKind.Constraint if isinstance(t, TypeRelation) else TypeKind.Type


class Feature(IntEnum):
    """Each kind of node; `fGraph` for a computation with several users; `fLetRec` for local recursion."""

    fVar, fGlobalVar, fConstant, fTuple, fTupleGetItem, fFunction, fOp, fCall, fLet, fIf = range(10)
    fRefCreate, fRefRead, fRefWrite, fConstructor, fMatch, fGraph, fLetRec = range(10, 17)


_ATOMS = (Var, ir.GlobalVar, ir.Constant, ir.Constructor, ir.Op)


def detect_feature(a: Expr | IRModule, b: Expr | IRModule | None = None) -> set[Feature]:
    """The features of an expression, of a module, or of both."""
    roots = [
        root for x in (a, b) if x is not None for root in (x.functions.values() if isinstance(x, IRModule) else [x])
    ]
    return {feature for root in roots for feature in _features(root)}


def _features(root: Expr) -> set[Feature]:
    found: set[Feature] = set()
    seen: set[Expr] = set()
    defining: set[Expr] = set()

    def visit(node: Expr) -> ir.Steps[None]:
        if node in defining:
            found.add(Feature.fLetRec)
        if node in seen:
            found.update([] if isinstance(node, _ATOMS) else [Feature.fGraph])
            return
        seen.add(node)
        found.add(Feature.fOp if isinstance(node, ir.Op) else Feature[f"f{type(node).__name__}"])
        if isinstance(node, ir.Function) and node.attrs.get("Primitive"):  # To a program, it is one operator.
            return
        for part in (node.op, *node.args) if isinstance(node, ir.Call) else node.children:
            if isinstance(node, ir.Let) and part is node.value:
                defining.add(node.var)
            yield visit(part)
            if isinstance(node, ir.Let):
                defining.discard(node.var)

    ir.drive(visit(root))
    return found
