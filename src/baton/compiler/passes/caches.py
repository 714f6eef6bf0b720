"""Letting the state that only gains positions grow in place.

    present = concatenate(past, new, axis)  ->  append(past, new), both with that axis first

The longer cache then begins with the shorter one, so one address serves as the input and the output, and the code needs
no capacity. Whatever reads it gets a transposed view, which attention reads as it lies.
"""

from collections import Counter
from collections.abc import Sequence

from baton import ir
from baton.compiler.passes.matching import is_call
from baton.ir import Call, Expr, Function, TensorType, Var
from baton.ir.signature import OUTPUT_NAMES, output_names
from baton.ir.state import State
from baton.ops.assumption import Assume
from baton.ops.base import inverse
from baton.ops.caches import Append, Overwrite, UpdateCache
from baton.ops.shape import Reshape, transpose
from baton.ops.slicing import Concatenate, concatenate
from baton.ops.unary import Cast, Copy
from baton.runtime.artifact import CacheSpec


def _source(node: Expr) -> Expr:
    """`node` without what leaves it as it is."""
    while isinstance(node, Call) and isinstance(node.attrs, Assume | Cast | Copy | Reshape):
        if node.args[0].checked_type != node.checked_type:
            break
        [node] = node.args
    return node


def _axis(update: Expr, param: Var, uses: Counter[Expr]) -> int | None:
    """That of the positions, if `update` only adds some to `param`."""
    match update:
        case Call(attrs=Concatenate(axis=axis), args=[ir.Tuple([old, _, *_])]) if _source(old) is param:
            return axis % param.tensor_type.rank
        case Call(attrs=UpdateCache(), args=[old, *_]) if old is param and uses[param] == 1:
            return 2
    return None


def _positions_first(rank: int, axis: int) -> tuple[int, ...]:
    return axis, *range(axis), *range(axis + 1, rank)


def _grown(update: Call, stored: Var, order: Sequence[int]) -> Expr:
    if isinstance(update.attrs, UpdateCache):
        # What lies beyond a sample's length stays, as it does in onnxruntime's shared buffers.
        return Overwrite(True, update.attrs.length)(stored, transpose(update.args[1], order), update.args[2])
    return Append(True)(stored, transpose(concatenate(update.args[0].children[1:], order[0]), order))


def grow_in_place(main: Function, state: Sequence[State]) -> tuple[Function, tuple[CacheSpec, ...]]:
    """`main` with its caches first among both its parameters and its results, and where they were."""
    results, names = main.body.children, output_names(main)
    if not state or not isinstance(main.body, ir.Tuple) or len(results) != len(names):
        return main, ()
    nodes = ir.post_order(main.body, enter_functions=False)
    uses, inputs = ir.use_counts(nodes), [x.name_hint for x in main.params]
    caches: dict[Expr, CacheSpec] = {}
    feeds = Counter(each.output for each in state)
    for each in (each for each in state if feeds[each.output] == 1):
        before, after = inputs.index(each.input), names.index(each.output)
        if (axis := _axis(update := _source(results[after]), main.params[before], uses)) is not None:
            caches[update] = CacheSpec(before, after, axis, is_call(update, UpdateCache))
    if not caches:
        return main, ()

    done: dict[Expr, Expr] = {}
    stored: dict[Expr, Var] = {}
    for update, cache in caches.items():
        param = main.params[cache.input]
        order, type_ = _positions_first(param.tensor_type.rank, cache.axis), update.tensor_type
        shape = [param.tensor_type.shape[cache.axis], *(type_.shape[axis] for axis in order[1:])]
        stored[update] = Var(param.name_hint, TensorType(shape, type_.dtype))
        done[param] = transpose(stored[update], inverse(order))
    grown: dict[Expr, Expr] = {}
    for node in (node for node in nodes if node not in done):
        done[node] = ir.rebuilt(node, done)
        if node in caches and isinstance(call := done[node], Call):
            order = _positions_first(node.tensor_type.rank, caches[node].axis)
            with ir.located(node.span):
                grown[node] = _grown(call, stored[node], order)
                done[node] = transpose(grown[node], inverse(order))

    taken = [cache.output for cache in caches.values()]
    others = [number for number in range(len(results)) if number not in taken]
    body = ir.Tuple([*(grown[update] for update in caches), *(done[results[number]] for number in others)])
    given = {main.params[cache.input] for cache in caches.values()}
    params = [*stored.values(), *(param for param in main.params if param not in given)]
    return Function(params, body, attrs={OUTPUT_NAMES: [names[n] for n in (*taken, *others)]}), tuple(caches.values())
