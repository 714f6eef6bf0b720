"""The order in which a graph's kernels run, inside which branches and loops, and the memory that each works on.

Memory is handed about as slots. A block owns the slots that nothing outside it will read again, and may overwrite one
once its own last reader has run. That is what lets a loop update its state in place.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from baton import ir
from baton.compiler import control
from baton.compiler.control import Arm, Exit
from baton.compiler.native.lower import IN_PLACE, replaceable_params
from baton.compiler.passes.effects import is_stateful
from baton.compiler.passes.matching import is_call
from baton.ir import Call, Constant, Expr, Function, TensorType
from baton.ops.base import tensor_types
from baton.ops.caches import Overwrite
from baton.ops.shape import Reshape
from baton.ops.unary import Copy


@dataclass(eq=False)
class Slot:
    """Memory for a tensor, in use from the moment `first` to the moment `last`."""

    type: TensorType
    first: int = 0
    last: int = 0
    level: int = 0  # How many loops are around the code that writes it.
    merged: Slot | None = None  # The slot that it turned out to be.

    @property
    def actual(self) -> Slot:
        return self.merged.actual if self.merged else self


@dataclass(eq=False)
class Run:
    call: Call
    slots: list[Slot]  # Those of the arguments, and then those of the results.
    moment: int
    results: int = 1


@dataclass(eq=False)
class If:
    condition: Slot
    arms: tuple[Code, Code]


@dataclass(eq=False)
class Loop:
    """Runs `body` again and again, up to the end of the iteration that reaches a `Break`."""

    body: Code


class Break:
    pass


Code: TypeAlias = "list[Run | If | Loop | Break]"


@dataclass(eq=False)
class _OpenLoop:
    start: int
    before: Code  # What runs once ahead of it.
    touched: set[Slot] = field(default_factory=set)  # Of those from before it: they outlast all its iterations.


@dataclass(eq=False)
class _Destination:
    """Where the arms of a branch or a loop leave their values. The first to get there chooses the results' slots."""

    state: list[Slot] | None = None  # None outside a loop.
    results: list[Slot] | None = None


def _storage(node: Expr) -> Expr:
    """The node whose memory holds `node`: a kernel that only reshapes need not run."""
    while isinstance(node, Call) and isinstance(node.op, Function) and len(node.args) == 1:
        if not all(isinstance(getattr(x, "attrs", Reshape(())), Reshape) for x in ir.post_order(node.op.body)):
            break
        [node] = node.args
    return node


def _nearest_first(body: Expr) -> Expr:
    """The outputs by their distance from the inputs. So a layer's gradients are done with before the next layer's."""
    depths: dict[Expr, int] = {}
    for node in ir.post_order(body, enter_functions=False):
        depths[node] = 1 + max((depths.get(child, 0) for child in node.children), default=0)
    return ir.Tuple(sorted(ir.leaves(body), key=depths.__getitem__))


def _after_overwriting(nodes: Sequence[Expr]) -> set[Expr]:
    """What writes over a cache, or depends on that. It runs last, so that a fault in the rest loses nothing."""
    found = set[Expr]()
    for node in nodes:
        overwrites = isinstance(node, Call) and isinstance(node.op, Function) and is_call(node.op.body, Overwrite)
        if overwrites or not found.isdisjoint(node.children):
            found.add(node)
    return found


class _Block:
    """One graph on its way into `code`."""

    def __init__(self, body: Expr, code: Code, start: int, floor: int) -> None:
        self.code, self.start = code, start
        self.floor = floor  # Its kernels stay inside this many loops.
        nodes = ir.post_order(body, enter_functions=False)
        self.calls = [node for node in nodes if isinstance(node, Call) and _storage(node) is node]
        self.calls.sort(key=_after_overwriting(nodes).__contains__)
        self.reads = {call: [_storage(leaf) for leaf in ir.leaves(*call.args)] for call in self.calls}
        self._last_read = {node: index for index, call in enumerate(self.calls) for node in self.reads[call]}
        self._last_read.update((_storage(leaf), len(self.calls)) for leaf in ir.leaves(body))
        self.fields: dict[Expr, list[ir.TupleGetItem]] = {}
        for node in nodes:
            if isinstance(node, ir.TupleGetItem):
                self.fields.setdefault(node.tuple_value, []).append(node)
        self.slots: dict[Expr, Slot] = {}
        self.owned: set[Slot] = set()
        self._busy: dict[Slot, int] = {}
        self.index = 0  # Of the call that is being planned.

    def bind(self, node: Expr, slot: Slot) -> None:
        self.slots[node] = slot
        self._busy[slot] = max(self._busy.get(slot, -1), self._last_read.get(node, -1))

    def is_spare(self, slot: Slot) -> bool:
        """Whether the present call is the last to need what `slot` holds."""
        return slot in self.owned and self._busy[slot] <= self.index


class ExecutionPlan:
    """Each output is written straight into the caller's array.

    `may_fault` says whether a kernel can fail. One that cannot is moved out of the loops that it does not depend on.
    """

    def __init__(self, main: Function, may_fault: Callable[[Function], bool] = lambda _: True) -> None:
        self._may_fault, self._now = may_fault, 0
        self._loops: list[_OpenLoop] = []
        self.constants: dict[Constant, Slot] = {}
        self.originals: dict[Call, Call] = {}  # The graph's own call, for each that was made to work in place.
        self.inputs = [Slot(param.tensor_type) for param in main.params]
        self.outputs = [Slot(leaf.tensor_type) for leaf in ir.leaves(main.body)]
        self.code: Code = []
        block = _Block(_nearest_first(main.body), self.code, 0, 0)
        for param, slot in zip(main.params, self.inputs, strict=True):
            block.bind(param, slot)
        self._plan(block, block.calls)
        self._move(block, ir.leaves(main.body), self.outputs)
        self.runs = _runs(self.code)
        self.calls = [run.call for run in self.runs]
        self.branches = len(self.code) != len(self.runs) or not all(isinstance(each, Run) for each in self.code)

    def _slot(self, block: _Block, node: Expr) -> Slot:
        if isinstance(node := _storage(node), Constant):
            return self.constants.get(node) or self.constants.setdefault(node, Slot(node.tensor_type))
        return block.slots[node]

    def _new(self, type_: TensorType) -> Slot:
        self._now += 1
        return Slot(type_, self._now, self._now, len(self._loops))

    def _touch(self, slots: Collection[Slot]) -> None:
        for slot in (slot.actual for slot in slots):
            slot.last = self._now
            if self._loops and slot.first <= self._loops[-1].start:
                self._loops[-1].touched.add(slot)

    def _plan(self, block: _Block, calls: Sequence[Call]) -> None:
        for call in calls:
            sources = [self._slot(block, node) for node in block.reads[call]]
            if isinstance(call.checked_type, ir.TupleType):
                destination = _Destination()
                kinds: dict[type, Callable[..., None]] = {control.Branch: self._branch, control.Loop: self._loop}
                kinds.get(type(call.attrs), self._several)(block, call, sources, destination)
                assert destination.results is not None
                block.owned.update(destination.results)
                for slot in destination.results:
                    slot.level = len(self._loops)
                for item in block.fields.get(call, ()):
                    block.bind(item, destination.results[item.index])
            else:
                block.bind(call, self._kernel(block, call, sources))
            block.index += 1

    def _kernel(self, block: _Block, call: Call, sources: list[Slot]) -> Slot:
        group = call.op
        assert isinstance(group, Function)
        level = max([block.floor, *(slot.level for slot in sources)])
        if level < len(self._loops) and not _has_state(group) and not self._may_fault(group):
            loop = self._loops[level]
            for slot in sources:
                slot.last = max(slot.last, loop.start)
                if level and slot.first <= self._loops[level - 1].start:
                    self._loops[level - 1].touched.add(slot)
            result = Slot(call.tensor_type, loop.start, loop.start, level)
            loop.before.append(Run(call, [*sources, result], loop.start))
            return result
        result = self._new(call.tensor_type)
        for position in replaceable_params(group):
            if block.is_spare(replaced := sources[position]) and sources.count(replaced) == 1:
                in_place = Call(group.with_attr(IN_PLACE, position), call.args, span=call.span)
                self.originals[in_place], call, result = call, in_place, replaced
                break
        block.owned.add(result)
        self._run(block, call, [*sources, result])
        return result

    def _run(self, block: _Block, call: Call, slots: list[Slot]) -> None:
        self._touch(slots)
        block.code.append(Run(call, slots, self._now))

    def _copy(self, block: _Block, node: Expr, source: Slot, target: Slot) -> Slot:
        self._now += 1
        param = ir.Var("p0", (node := _storage(node)).checked_type)
        self._run(block, Call(Function([param], Copy()(param), attrs={"Primitive": 1}), [node]), [source, target])
        return target

    def _several(self, block: _Block, call: Call, sources: list[Slot], destination: _Destination) -> None:
        """A back end's subgraph, or a kernel with several results."""
        assert isinstance(call.checked_type, ir.TupleType)
        destination.results = results = list(map(self._new, tensor_types(call.checked_type)))
        self._touch([*sources, *results])
        block.code.append(Run(call, [*sources, *results], self._now, len(results)))

    def _branch(self, block: _Block, call: Call, sources: list[Slot], destination: _Destination) -> None:
        self._now += 1
        self._touch(sources)
        block.code.append(branch := If(sources[0], ([], [])))
        spare = set(filter(block.is_spare, sources))
        for arm, code in zip(call.attrs.arms, branch.arms, strict=True):
            self._arm(arm, code, block.floor, sources, spare, destination)

    def _loop(self, block: _Block, call: Call, sources: list[Slot], destination: _Destination) -> None:
        carried, uses = call.attrs.carried, Counter(sources)
        destination.state = state = [
            slot if block.is_spare(slot) and uses[slot] == 1 else self._copy(block, x, slot, self._new(x.tensor_type))
            for x, slot in zip(ir.leaves(call.args[0])[:carried], sources, strict=False)
        ]
        self._now += 1
        self._loops.append(loop := _OpenLoop(self._now, block.code, set(state)))
        for slot in state:
            slot.level = len(self._loops)
        statement = Loop([])
        self._arm(call.attrs.arms[0], statement.body, block.floor, [*state, *sources[carried:]], state, destination)
        self._loops.pop()
        block.code.append(statement)
        self._now += 1
        self._touch(loop.touched)

    def _arm(
        self, arm: Arm, code: Code, floor: int, sources: list[Slot], owned: Collection[Slot], destination: _Destination
    ) -> None:
        checks, value = arm.function.body.children
        block = _Block(arm.function.body, code, self._now, len(self._loops) if checks.children else floor)
        block.owned.update(owned)
        for param, slot in zip(arm.function.params, sources, strict=True):
            block.bind(param, slot)
        if arm.exit is Exit.BRANCH:
            assert isinstance(value, Call) and isinstance(value.attrs, control.Branch)
            self._plan(block, block.calls[:-1])
            self._branch(block, value, [self._slot(block, node) for node in block.reads[value]], destination)
            return
        self._plan(block, block.calls)
        if arm.exit is Exit.AGAIN:
            assert destination.state is not None
            self._move(block, value.children, destination.state)
            return
        if destination.results is None:
            destination.results = self._choose_results(block, value.children)
        self._move(block, value.children, destination.results)
        if destination.state is not None:
            code.append(Break())

    def _choose_results(self, block: _Block, nodes: Sequence[Expr]) -> list[Slot]:
        results: dict[Slot, None] = {}
        for node in nodes:
            slot, type_ = self._slot(block, node), node.tensor_type
            # Sizes that are equal only if this arm's checks pass will not do for the other arms.
            fits = slot in block.owned and slot not in results and slot.type.bytes == type_.bytes
            results[slot if fits else self._new(type_)] = None
        return list(results)

    def _move(self, block: _Block, nodes: Sequence[Expr], targets: list[Slot]) -> None:
        """Put all the values in their targets as if at once. One that this block computes is written there at once."""
        self._now += 1
        sources = [self._slot(block, node) for node in nodes]
        self._touch(sources)
        taken = set(targets)
        for source, target in zip(sources, targets, strict=True):
            if source.first > max(block.start, target.last) and not source.merged and source not in taken:
                source.merged = target
        self._touch(targets)
        moves = {t: (x, s.actual) for x, s, t in zip(nodes, sources, targets, strict=True) if s.actual is not t}
        while moves:
            read = {source for _, source in moves.values()}
            for target in [target for target in moves if target not in read]:
                self._copy(block, *moves.pop(target), target)
            if moves and moves.keys() <= {source for _, source in moves.values()}:  # Only cycles are left.
                target, (node, source) = next(iter(moves.items()))
                moves[target] = node, self._copy(block, node, source, self._new(node.tensor_type))


def _has_state(group: Function) -> bool:
    return any(isinstance(node, Call) and is_stateful(node.attrs.op) for node in ir.post_order(group))


def _runs(code: Code) -> list[Run]:
    runs: list[Run] = []
    for each in code:
        match each:
            case Run():
                runs.append(each)
            case If():
                runs += _runs([*each.arms[0], *each.arms[1]])
            case Loop():
                runs += _runs(each.body)
    return runs
