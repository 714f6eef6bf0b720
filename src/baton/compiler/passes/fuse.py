"""Grouping operators into kernels. Each group becomes a call of a function marked `Primitive`.

A group has one result and at most one anchor: a heavy operator or a reduction. First each anchor takes what follows
it and needs only one of its elements at a time. Then, from the outputs back, each remaining operator joins its
users' group if they all read it at the same position, so that nothing is computed twice.

In a program with lets, ifs and closures, a group is made of operators that use each other directly within one scope.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from itertools import compress

from baton import ir
from baton.base import dtypes
from baton.compiler import kernels
from baton.compiler.control import is_control
from baton.compiler.passes.bindings import evaluation_order, is_annotation
from baton.compiler.passes.effects import is_stateful
from baton.compiler.passes.inline_masks import mask_formula
from baton.compiler.passes.simplify import permutation
from baton.ir import Call, Constant, Expr, Function, Fusion, Steps, TensorType, Tuple, Var, drive, post_order
from baton.ir.scopes import Scopes, has_scopes
from baton.ops.attention import Attention
from baton.ops.columns import SliceAt
from baton.ops.elementwise import Elementwise
from baton.ops.padding import Pad
from baton.ops.shape import BroadcastTo, Rearrangement, Repeat, Reshape, Tile, Transpose
from baton.ops.slicing import StridedSlice

LARGEST_GROUP = 32  # Bounds the depth of a kernel's expressions, and so its compile time.
_MOST_INDEX_COST = 6  # On the way to one value. Each unit can double the arithmetic that finds its position.
_MOST_VARIANTS = 16  # Of kernels that differ only in their literals. Beyond it, they become one with more arguments.
_SMALL_GROUP = 6  # Taking one apart costs only a few passes over its data.
_MOST_OPERATORS = 128  # In all the different kernels, small or for single columns, that have one type of result.


def is_anchor(node: Expr) -> bool:
    return isinstance(node, Call) and node.attrs.op.fusion >= Fusion.COMM_REDUCE


def read_elsewhere(result: Expr) -> set[Expr]:
    """The nodes of a group that are read at other places than the one of its result that is being written."""
    elsewhere = set[Expr]()
    for node in reversed(post_order(result)):
        keeps_places = isinstance(node, Call) and isinstance(node.attrs, Elementwise | Reshape)
        if node in elsewhere or not keeps_places or node.tensor_type.size != result.tensor_type.size:
            elsewhere.update(node.children)
    return elsewhere


def _is_fusable(node: Expr) -> bool:
    return ir.is_operator_call(node) and not is_annotation(node.attrs.op) and not is_control(node)


def _has_tensors(node: Expr, operand: Expr) -> bool:
    return type(node.checked_type) is TensorType and type(operand.checked_type) is TensorType


def _is_pointwise(node: Expr, operand: Expr) -> bool:
    """Whether each element of `node` needs just the same element of `operand`."""
    return (
        isinstance(node, Call)
        and node.attrs.op.fusion <= Fusion.BROADCAST
        and _has_tensors(node, operand)
        and node.tensor_type.shape == operand.tensor_type.shape
    )


def _is_view(node: Call) -> bool:
    return isinstance(node.attrs, Rearrangement | StridedSlice | SliceAt | BroadcastTo)


def _keeps_rows(node: Expr) -> bool:
    """Whether `node` rearranges its input so that a vector of it can still be stored at once."""
    if isinstance(node, Call) and isinstance(node.attrs, Transpose):
        return permutation(node)[-1] == node.tensor_type.rank - 1
    return isinstance(node, Call) and isinstance(node.attrs, Reshape)


def _index_cost(node: Expr) -> int:
    """How far `node` complicates an index, by using it more than once."""
    match getattr(node, "attrs", None):
        case Pad(pad_mode=mode):
            return 0 if mode == "constant" else 3
        case Tile() | Repeat():
            return 2
        case Reshape():
            return 1
    return 0


def _operands(node: Expr) -> list[Expr]:
    return [part for child in node.children for part in (child.fields if isinstance(child, Tuple) else [child])]


@dataclass(frozen=True)
class _Access:
    """How a node is read inside its group. Nodes that are read at the same positions have equal accesses."""

    through: Hashable
    repeated: bool = False  # Whether an element is read many times over.
    index_cost: int = 0


class _Fuser:
    def __init__(self, body: Expr, largest: int, minimize_memory: bool) -> None:
        self.nodes, self._largest, self._minimize_memory = evaluation_order(body), largest, minimize_memory
        self.calls = [node for node in self.nodes if isinstance(node, Call) and _is_fusable(node)]
        self._order = {node: position for position, node in enumerate(self.nodes)}
        self._users: defaultdict[Expr, dict[Expr, None]] = defaultdict(dict)
        self._outputs = self._needed_outside(body)
        for call in self.calls:
            for operand in _operands(call):
                self._users[operand][call] = None
        self._masks = {
            x for call in self.calls if isinstance(call.attrs, Attention) for x in mask_formula(call.args[3])
        }
        self.root: dict[Expr, Expr] = {}
        self._size: dict[Expr, int] = {}
        self._access: dict[Expr, _Access] = {}

    def _needed_outside(self, body: Expr) -> set[Expr]:
        """The values that something other than a group of their own scope reads."""
        calls, needed = set(self.calls), {body}
        homes = Scopes(body).home if has_scopes(self.nodes) else None
        for node in reversed(self.nodes):
            if isinstance(node, Call) and node in calls and is_stateful(node.attrs.op):  # It is a group by itself.
                needed.update([node, *_operands(node)])
            elif node in calls:
                for operand in _operands(node):
                    if type(operand) is Tuple or (homes and homes[operand] is not homes[node]):
                        needed.add(operand)
            elif node in needed or not isinstance(node, Tuple):
                needed.update(node.children)
        return needed

    def run(self) -> None:
        for call in reversed(self.calls):
            if is_anchor(call):
                self._start_group(self._epilogue(call))
        for call in reversed(self.calls):
            if call not in self.root and not self._join_users(call):
                self._start_group([call])

    def _start_group(self, members: list[Expr]) -> None:
        self._size[members[-1]] = len(members)
        access = _Access(members[-1])
        for member in reversed(members):
            self.root[member], self._access[member] = members[-1], access
            if _keeps_rows(member):
                access = _Access((member, 0), False, access.index_cost + _index_cost(member))

    def _epilogue(self, anchor: Expr) -> list[Expr]:
        """`anchor` and the most operators after it that have a single result, in order."""
        members, inside, ends = [anchor], {anchor}, [1]
        waiting = [self._order[user] for user in self._users[anchor]]
        heapq.heapify(waiting)
        while waiting and len(members) < self._largest and members[-1] not in self._outputs:
            node = self.nodes[heapq.heappop(waiting)]
            pointwise = all(_is_pointwise(node, operand) for operand in _operands(node) if operand in inside)
            if node in self.root or not (pointwise or (_keeps_rows(node) and not waiting)):
                break
            if sum(map(_index_cost, [*members, node])) > _MOST_INDEX_COST:
                break
            members.append(node)
            inside.add(node)
            ends += [] if waiting else [len(members)]
            for position in {self._order[user] for user in self._users[node]}.difference(waiting):
                heapq.heappush(waiting, position)
        last = members[ends[-1] - 1]
        if len(ends) > 1 and self._may_leave_to_user(last):  # Memory then holds the narrowest of the values.
            return members[: min(reversed(ends), key=lambda end: dtypes.itemsize(members[end - 1].tensor_type.dtype))]
        return members[: ends[-1]]

    def _may_leave_to_user(self, node: Expr) -> bool:
        """Whether the one user of `node` could as well compute it. For an anchor, that saves memory but costs time."""
        if node in self._outputs or len(self._users[node]) != 1:
            return False
        [user] = self._users[node]
        return self._minimize_memory or (user in self.root and _is_pointwise(user, node))

    def _join_users(self, call: Call) -> bool:
        users = list(self._users[call])
        if call in self._outputs or len({self.root[user] for user in users}) != 1:
            return False
        accesses = {self._access_by(user, i) for user in users for i, x in enumerate(_operands(user)) if x is call}
        root, access = self.root[users[0]], accesses.pop()
        is_cheap = _is_view(call) or call in self._masks
        if accesses or self._size[root] >= self._largest or (access.repeated and not is_cheap):
            return False
        if access.index_cost + _index_cost(call) > _MOST_INDEX_COST:
            return False
        self.root[call], self._access[call] = root, access
        self._size[root] += 1
        return True

    def _access_by(self, user: Expr, position: int) -> _Access:
        assert isinstance(user, Call)
        own, operand = self._access[user], _operands(user)[position]
        if _is_pointwise(user, operand):
            return own
        if is_anchor(user):  # A template copies its first input to where it wants it; a reduction reads it once.
            once = position == 0 and (kernels.template_for(user) or user.attrs.op.fusion == Fusion.COMM_REDUCE)
            return _Access((user, position), not (once or (isinstance(user.attrs, Attention) and position < 3)))
        index_cost = own.index_cost + _index_cost(user)
        if not _has_tensors(user, operand):
            return _Access((user, position), own.repeated, index_cost)
        broadcasts = user.attrs.op.fusion <= Fusion.BROADCAST and operand.tensor_type.size != user.tensor_type.size
        return _Access((user, position), own.repeated or broadcasts, index_cost)


def fuse(body: Expr, largest: int = LARGEST_GROUP, *, minimize_memory: bool = False) -> Expr:
    """With `largest` at 1, each operator is a function of all its operands."""
    fuser = _Fuser(body, largest, minimize_memory)
    fuser.run()
    groups: defaultdict[Expr, list[Call]] = defaultdict(list)
    for call in fuser.calls:
        groups[fuser.root[call]].append(call)
    for root in _too_varied(groups):
        groups.update((member, [member]) for member in groups.pop(root))
    literals = _choose_literals(groups)
    done: dict[Expr, Expr] = {}
    for node in fuser.nodes:
        if node in groups:
            function, inputs = _extract(groups[node], literals[node] if largest > 1 else set())
            done[node] = Call(function, [done[x] for x in inputs], span=node.span)
        elif ir.is_operator_call(node) and node.attrs.op.name == "annotation.stop_fusion":
            done[node] = done[node.args[0]]
        elif node not in fuser.root:
            done[node] = ir.rebuilt(node, done)
    return done[body]


def _outline(members: list[Call]) -> tuple[Hashable, list[Constant]]:
    """What a group computes whatever its scalar constants are, and those constants."""
    numbers: dict[Expr, int] = {member: number for number, member in enumerate(members)}
    wiring = tuple(tuple(numbers.setdefault(x, len(numbers)) for x in _operands(member)) for member in members)
    scalars = {node: number for node, number in numbers.items() if isinstance(node, Constant) and node.value.size == 1}
    operators, types = tuple(member.attrs for member in members), tuple(node.checked_type for node in numbers)
    return (operators, types, wiring, tuple(scalars.values())), list(scalars)


def _is_column(node: Expr) -> bool:
    type_ = node.checked_type
    return isinstance(type_, TensorType) and (type_.rank < 2 or type_.shape[-1] == 1)


def _too_varied(groups: Mapping[Expr, list[Call]]) -> list[Expr]:
    """The groups to take apart: a table's columns mix a few operators in so many ways that no kernel serves twice."""
    by_type: defaultdict[Hashable, list[list[Call]]] = defaultdict(list)
    for root, members in groups.items():
        if not any(map(is_anchor, members)) and (len(members) <= _SMALL_GROUP or _is_column(root)):
            by_type[root.checked_type].append(members)
    roots: list[Expr] = []
    for alike in by_type.values():
        fused = sum({_outline(members)[0]: len(members) for members in alike}.values())
        if fused > _MOST_OPERATORS and fused > 4 * len({_outline([x])[0] for each in alike for x in each}):
            roots += [members[-1] for members in alike]
    return roots


def _choose_literals(groups: Mapping[Expr, list[Call]]) -> dict[Expr, set[Constant]]:
    """For each group, the scalar constants to compile into its code."""
    alike: defaultdict[Hashable, dict[Expr, list[Constant]]] = defaultdict(dict)
    for root, members in groups.items():
        outline, scalars = _outline(members)
        alike[outline][root] = scalars
    literals: dict[Expr, set[Constant]] = {}
    for family in alike.values():
        variants = {tuple(scalar.value.tobytes() for scalar in scalars) for scalars in family.values()}
        kept = [len(variants) <= _MOST_VARIANTS or len(set(values)) == 1 for values in zip(*variants, strict=True)]
        literals.update((root, set(compress(scalars, kept))) for root, scalars in family.items())
    return literals


def _extract(members: list[Call], literals: set[Constant]) -> tuple[Function, list[Expr]]:
    """The members as a function, and its arguments in their order of evaluation. The `literals` stay inside."""
    inside: set[Expr] = set(members)
    inner: dict[Expr, Expr] = {literal: literal for literal in literals}
    params: dict[Expr, Var] = {}

    def member(node: Expr) -> Steps[Expr]:
        if node in inside:
            args = []
            for arg in node.children:
                fields = []
                for part in arg.fields if isinstance(arg, Tuple) else [arg]:
                    fields.append(inner.get(part) or (yield member(part)))
                args.append(arg.with_children(fields) if isinstance(arg, Tuple) else fields[0])
            inner[node] = node.with_children(args)
        else:
            inner[node] = params[node] = Var(f"p{len(params)}", node.checked_type)
        return inner[node]

    body = drive(member(members[-1]))
    return Function(params.values(), body, attrs={"Primitive": 1}, span=body.span), list(params)
