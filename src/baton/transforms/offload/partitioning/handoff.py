"""Handing the quantized layers that a back end takes to it in integers.

The back end may name a layer's float operators or its integer ones, singly or in patterns. Until they are placed, the
calls that it took by their float names travel in composites that say whose they are.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable

import numpy as np

from baton import ir
from baton.base import dtypes
from baton.compiler.passes.integers import Conversion
from baton.compiler.passes.matching import is_call
from baton.ir import Call, Constant, Expr, Function, Tuple, TupleGetItem, Var, const, rebuilt
from baton.ir.patterns.groups import ORIGIN
from baton.ops.activation import Clip, Relu
from baton.ops.qnn.conversion import Dequantize, Quantize
from baton.ops.qnn.parameters import is_zero
from baton.runtime.backends import Arithmetic
from baton.transforms.offload.partitioning.dataflow import Dataflow
from baton.transforms.offload.partitioning.float_view import float_views, is_bias, is_product
from baton.transforms.offload.partitioning.linear import is_weight
from baton.transforms.offload.partitioning.support import Candidate, reads_floats
from baton.transforms.offload.partitioning.verdicts import Match, Verdict, Veto

_TAKER, _ALONE = "HandedTo", "baton.alone"


class Handoff:
    """What becomes of the float calls of a typed graph that has `qnn.quantize` and `qnn.dequantize` in it.

    Those in `taken` go to the back end, and `reasons` explains others. `matches` are those of its float patterns,
    and `groups` the calls that any pattern takes as one.
    """

    def __init__(self, root: Expr, candidate: Candidate, veto: Veto) -> None:
        self._graph, self._candidate = Dataflow(root), candidate
        self._users = defaultdict[Expr, list[Expr]](list)
        for user, operand in self._graph.edges:
            self._users[operand].append(user)
        self._calls = calls = [node for node in self._graph.nodes if isinstance(node, Call) and reads_floats(node)]
        self.reasons: dict[Expr, str] = {call: reason for call in calls if (reason := veto(call) or self._misfit(call))}
        trial = Conversion(root, lambda call: call in self._graph.operations and call not in self.reasons)
        able = [call for call in calls if call in trial.converted]
        self.reasons |= {call: trial.reasons[call] for call in calls if call in trial.reasons and is_product(call)}

        self.matches: list[Match] = []
        self.groups: list[set[Expr]] = []
        as_integers = self._ask_of_integers(trial, able)
        as_floats = as_integers if candidate.names_integers else self._ask_of_floats(able)
        self._by_operator = {call for call in able if not as_floats[call] and not candidate.names_integers}
        self._by_operator -= {node for match in self.matches for node in match.nodes}
        self.taken = {call for call in able if not (as_floats[call] and as_integers[call])}
        for call in set(able) - self.taken:
            self.reasons[call] = as_floats[call] if candidate.is_stock(as_integers[call]) else as_integers[call]
        self._conversion = self._settled()
        self.converted = self._conversion.converted
        self.groups += [match.nodes for match in self.matches]

    def _misfit(self, call: Call) -> str | None:
        """Why the way in which a file's tensors are quantized does not suit the back end."""
        ends = [x for x in ir.leaves(*call.args) if isinstance(x, Call) and isinstance(x.attrs, Dequantize)]
        reasons = (_misfit(end, self._candidate.arithmetic, is_product(call)) for end in ends + self._roundings(call))
        return next(filter(None, reasons), None)

    def _roundings(self, node: Expr) -> list[Call]:
        return [user for user in self._users[node] if isinstance(user, Call) and isinstance(user.attrs, Quantize)]

    def _made_of(self, conversion: Conversion, calls: Iterable[Expr]) -> list[Call]:
        """The integer calls that stand for these float ones, and for the rounding of their results."""
        return [new for call in calls for old in (call, *self._roundings(call)) for new in conversion.made.get(old, ())]

    def _ask_of_integers(self, trial: Conversion, calls: Iterable[Call]) -> dict[Call, str]:
        """For each call, an objection to some part of its integer form, or nothing."""
        verdict, made = Verdict(trial.result, self._candidate), {call: self._made_of(trial, [call]) for call in calls}
        origins: dict[Expr, Expr] = {new: call for call, news in made.items() for new in news}
        self.groups += [{origins[node] for node in match.nodes if node in origins} for match in verdict.matches]
        return {call: next(filter(None, map(verdict.objection, news)), "") for call, news in made.items()}

    def _ask_of_floats(self, calls: Collection[Call]) -> dict[Call, str]:
        """As `_ask_of_integers`, and it finds the `matches`. A bias goes where its product does."""
        objections, refusals, found = dict[Call, str](), dict[Expr, str](), list[Match]()
        for view in float_views(self._graph, self._candidate):
            verdict, shown = Verdict(view[self._graph.root], self._candidate), defaultdict[Expr, list[Call]](list)
            for call in self._calls:
                shown[view[call]].append(call)
            for match in verdict.matches:
                nodes: set[Expr] = {call for node in match.nodes for call in shown[node]}
                nodes.update(user for node in list(nodes) for user in self._users[node] if is_bias(user))
                found.append(match._replace(nodes=nodes))
            refusals |= {call: reason for node, reason in verdict.refusals.items() for call in shown[node]}
            for call in () if objections else calls:
                asked = view[call.args[0] if is_bias(call) else call]
                assert isinstance(asked, Call)
                objections[call] = self._candidate.own_objection(asked) or ""
        free: set[Expr] = set(calls)
        for match in sorted(found, key=lambda match: (match.rank, -len(match.nodes))):
            if match.nodes and match.nodes <= free:
                self.matches.append(match)
                free -= match.nodes
        return {call: own and refusals.get(call, own) if call in free else "" for call, own in objections.items()}

    def _settled(self) -> Conversion:
        """Drops what would not end in bytes, and matches that lose a call, until all that is left converts."""
        while True:
            wanted = self._closed(self.taken | {node for node in self._graph.nodes if self._is_activation(node)})
            conversion = Conversion(self._graph.root, wanted.__contains__)
            lost = self.taken - conversion.converted
            for call in lost:
                self.reasons[call] = "its operands and its result are not all quantized"
            broken = [match for match in self.matches if not match.nodes.isdisjoint(lost)]
            self.matches = [match for match in self.matches if match not in broken]
            for match in broken:
                reason = f"it matches the pattern {match.name}, not all of which can be computed in integers"
                self.reasons |= dict.fromkeys(match.nodes, reason)
            self.taken -= lost.union(*(match.nodes for match in broken))
            if not lost:
                return conversion

    def _is_activation(self, node: Expr) -> bool:
        """One between a layer and its rounding is converted whoever runs it, so that bytes leave the layer."""
        if not (isinstance(node, Call) and isinstance(node.attrs, Relu | Clip)):
            return False
        return node.args[0] in self.taken and len(self._users[node.args[0]]) == 1

    def _closed(self, nodes: Collection[Expr]) -> set[Expr]:
        """Those whose results go only to a `qnn.quantize`, by way of others. A product may also give its int32 sums."""
        closed: set[Expr] = set()
        for node in reversed(self._graph.nodes):
            users = self._users[node]
            is_rounded = bool(users) and all(user in closed or is_call(user, Quantize) for user in users)
            if isinstance(node, Tuple | TupleGetItem):
                closed.update([node] if is_rounded else ())
            elif node in nodes and (is_rounded or is_product(node) or is_bias(node) or _gives_integers(node)):
                closed.add(node)
        return closed

    def result(self) -> Expr:
        """The graph with the taken calls in integers."""
        if not self.taken:
            return self._graph.root
        root = self._conversion.result
        order = {node: number for number, node in enumerate(Dataflow(root).nodes)}
        singles = self._by_operator & self.taken
        alone = self._made_of(self._conversion, singles) + self._bridges(singles, self.taken)
        groups: dict[Expr, tuple[str, set[Expr]]] = {call: (_ALONE, {call}) for call in alone}
        for _, name, calls in self.matches:
            if made := self._made_of(self._conversion, calls):
                groups[max(made, key=order.__getitem__)] = name, {*made, *self._bridges(calls, calls)}
        done: dict[Expr, Expr] = {}
        for node in order:
            done[node] = self._outlined(node, *groups[node], done) if node in groups else rebuilt(node, done)
        return done[root]

    def _bridges(self, calls: Collection[Expr], readers: Collection[Expr]) -> list[Call]:
        """The integer calls that take the result of one of the `calls` to the scale of one of the `readers`."""
        floats = (user for call in calls for steps in self._roundings(call) for user in self._users[steps])
        return [
            new
            for again in (rounding for node in floats for rounding in self._roundings(node))
            if any(reader in readers for user in self._users[again] for reader in self._users[user])
            for new in self._conversion.made.get(again, ())
        ]

    def _outlined(self, root: Expr, name: str, members: set[Expr], done: dict[Expr, Expr]) -> Expr:
        inputs, stack = dict[Expr, None](), [root]
        while stack:
            if (node := stack.pop()) in members or isinstance(node, Tuple):
                stack.extend(reversed(node.children))
            elif not isinstance(node, Constant):
                inputs[node] = None
        params = {node: Var(f"input{number}", node.checked_type) for number, node in enumerate(inputs)}
        attrs = {"Composite": name, _TAKER: self._candidate.name, ORIGIN: name}
        function = Function(params.values(), ir.substitute(root, params), attrs=attrs, span=root.span)
        call = Call(function, [done[node] for node in inputs], span=root.span)
        call.remember_type(root.checked_type)
        return call


def is_quantized(root: Expr) -> bool:
    return any(is_call(node, Dequantize) for node in ir.post_order(root))


def is_handed(call: Call) -> bool:
    return isinstance(call.op, Function) and _TAKER in call.op.attrs


def takes_dequantize(candidate: Candidate) -> bool:
    probe = Dequantize()(ir.var("x", shape=(1, 8), dtype=candidate.arithmetic.data_types[0]), const(1.0), const(0))
    return not candidate.own_objection(probe)


@ir.rule(Dequantize)
def sign_weight(call: Call) -> Expr | None:
    """dequantize(uint8 constant, s, 128) -> dequantize(int8 constant, s, 0), as it was before it went to ONNX"""
    match call.args:
        case [Constant(steps), scale, Constant(zero_point)] if steps.dtype == np.uint8 and (zero_point == 128).all():
            signed: Expr = call.attrs(Constant(np.asarray(steps ^ np.uint8(128)).view(np.int8)), scale, const(0))
            return signed
    return None


def unwrapped(function: Function) -> tuple[Function, dict[Expr, str]]:
    """`function` without the marks that `Handoff.result` leaves, and the back end of each call that had one."""
    done, takers = dict[Expr, Expr](), dict[Expr, str]()
    for node in Dataflow(function.body).nodes:
        done[node] = new = rebuilt(node, done)
        if isinstance(new, Call) and isinstance(callee := new.op, Function) and _TAKER in callee.attrs:
            if callee.attrs["Composite"] == _ALONE:
                done[node] = ir.substitute(callee.body, dict(zip(callee.params, new.args, strict=True)))
            else:
                done[node] = new.with_children([callee.without_attr(_TAKER), *new.args])
            takers[done[node]] = str(callee.attrs[_TAKER])
    return function.with_body(done[function.body]), takers


def _gives_integers(node: Expr) -> bool:
    return isinstance(node.known_type, ir.TensorType) and node.known_type.dtype not in dtypes.FLOATS


def _misfit(conversion: Call, arithmetic: Arithmetic, of_product: bool) -> str | None:
    """`conversion` is a `qnn.quantize` or a `qnn.dequantize`."""
    steps, scale, zero_point = conversion.args
    dtype = (conversion if isinstance(conversion.attrs, Quantize) else steps).tensor_type.dtype
    if not (isinstance(scale, Constant) and isinstance(zero_point, Constant)):
        return "a scale or a zero point is computed as the model runs"
    if is_weight(conversion):
        if of_product and (dtype not in ("int8", *arithmetic.data_types[1:]) or not is_zero(zero_point)):
            return "its weight is not int8 with the zero point 0"
        if of_product and scale.value.size > 1 and not arithmetic.per_channel:
            return "its weight has a scale for each channel, and the arithmetic has one for all"
    elif dtype not in arithmetic.data_types:
        return f"its data is {dtype}, and that of the arithmetic is {' or '.join(arithmetic.data_types)}"
    elif scale.value.size > 1 or (arithmetic.symmetric and not is_zero(zero_point)):
        return "its data has several scales" if scale.value.size > 1 else "its data's zero point is not 0"
    return None
