"""Computing equal values once."""

from collections.abc import Callable, Hashable

from baton.compiler.passes.bindings import evaluation_order
from baton.compiler.passes.effects import is_stateful
from baton.ir import Call, Constant, Expr, Op, Tuple, TupleGetItem, is_operator_call, rebuilt
from baton.ir.scopes import Scope, Scopes, has_scopes

_SMALL_BYTES = 1 << 12  # Larger constants are weights, which are not worth comparing.


def eliminate_common_subexpressions(body: Expr, skip: Callable[[Expr], object] | None = None) -> Expr:
    """The calls for which `skip` is true stay apart. Nothing moves out of a branch, where it might never have run."""
    nodes = evaluation_order(body)
    homes, top = Scopes(body).home if has_scopes(nodes) else {}, Scope()
    first: dict[Hashable, tuple[Expr, Scope]] = {}
    done: dict[Expr, Expr] = {}
    for node in nodes:
        done[node] = new = rebuilt(node, done)
        if is_operator_call(new) and (is_stateful(new.attrs.op) or (skip and skip(new))):
            continue
        identity, home = _identity(new), homes.get(node, top)
        earlier, its_home = first.setdefault(identity, (new, home))
        if isinstance(new, Constant) or its_home.common(home) is its_home:
            done[node] = earlier
        else:
            first[identity] = new, home
    return done[body]


def _identity(node: Expr) -> Hashable:
    match node:
        case Constant() if node.value.nbytes <= _SMALL_BYTES:
            return node.checked_type, node.value.tobytes()
        case Call(op=Op()):
            return node.attrs, node.args
        case Tuple():
            return node.fields
        case TupleGetItem():
            return node.index, node.tuple_value
    return node
