"""Dropping the lets whose values nothing needs, and the writes to references that nothing reads."""

from collections import defaultdict

from baton import ir
from baton.compiler.passes.bindings import evaluation_order, let_values, parts
from baton.compiler.passes.effects import Effect, Effects
from baton.ir import Expr, Let, rebuilt
from baton.ir.scopes import Scopes


def eliminate_dead_code(root: Expr, effects: Effects | None, *, inline_once: bool = False) -> Expr:
    """Without `effects`, nothing is taken to have any. `inline_once` moves a value that has one use to that use."""
    nodes = evaluation_order(root)
    if not (values := let_values(nodes)):
        return root
    users = _live_users(root, values, effects)
    movable = _movable(root, nodes, users, effects) if inline_once else set()
    done: dict[Expr, Expr] = {}
    for node in nodes:
        if node not in users:
            continue
        if node in movable and values.get(node) in done:
            done[node] = done[values[node]]
        elif isinstance(node, Let) and node.var in values and done.get(node.var) is not node.var:
            done[node] = done[node.body]
        else:
            done[node] = rebuilt(node, done)
    return done[root]


def _live_users(root: Expr, values: dict[Expr, Expr], effects: Effects | None) -> dict[Expr, list[Expr]]:
    """Each live node with its live users. A let counts as a user of its variable only if it is kept for an effect."""
    users: dict[Expr, list[Expr]] = {}
    writes: defaultdict[Expr, list[Let]] = defaultdict(list)  # They come alive with their reference.
    edges = [(root, root)]
    while edges:
        user, node = edges.pop()
        users.setdefault(node, []).append(user)
        if len(users[node]) > 1:
            continue
        if node in values:
            edges += [(node, values[node]), *((let, let.var) for let in writes.pop(node, ()))]
        elif isinstance(node, Let) and node.var in values:
            edges.append((node, node.body))
            if effects and effects[node.value] == Effect.WRITES:
                reference = _written_local(node.value, values, effects)
                if reference and reference not in users:
                    writes[reference].append(node)
                else:
                    edges.append((node, node.var))
        else:
            edges += [(node, part) for part in parts(node)]
    return users


def _written_local(node: Expr, values: dict[Expr, Expr], effects: Effects) -> Expr | None:
    """The variable of a reference that is made here, if all that `node` does is to write to it."""
    if isinstance(node, ir.RefWrite) and isinstance(values.get(node.ref), ir.RefCreate):
        return node.ref if effects[node.value] < Effect.WRITES else None
    return None


def _movable(root: Expr, nodes: list[Expr], users: dict[Expr, list[Expr]], effects: Effects | None) -> set[Expr]:
    """A value does not move into a function, which might compute it many times."""
    homes, movable = Scopes(root).home, set[Expr]()
    for let in nodes:
        if not isinstance(let, Let) or (effects and effects[let.value] > Effect.ALLOCATES):
            continue
        match users.get(let.var):
            case [user] if not isinstance(user, ir.Function):
                # The value of another let is used by that let's variable, whose home is the let's.
                if homes[user].function is homes[let].function:
                    movable.add(let.var)
    return movable
