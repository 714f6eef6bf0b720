"""Rewriting the operators between the bitpack annotations for the packed layout."""

from collections.abc import Sequence
from typing import Any

from baton import relay

# The channels that fill up a block hold stray values, so only operators that keep those finite are listed.
_ELEMENTWISE = {"add", "subtract", "multiply", "maximum", "minimum", "left_shift", "right_shift", "negative", "abs"}
_ELEMENTWISE |= {"cast", "clip", "round", "copy", "nn.relu", "nn.leaky_relu", "annotation.stop_fusion"}
_WITH_LAYOUT = {"nn.max_pool2d", "nn.avg_pool2d", "nn.global_max_pool2d", "nn.global_avg_pool2d"}


def post_order(root: Any) -> list[Any]:
    nodes: list[Any] = []
    relay.analysis.post_order_visit(root, nodes.append)
    return nodes


def operator_name(node: Any) -> str:
    """Empty for all but the calls of operators."""
    return str(getattr(node.op, "name", "")) if isinstance(node, relay.Call) else ""


def _shape(node: Any) -> tuple[int, ...]:
    """Empty unless it is a tensor of a fixed shape."""
    shape = tuple(getattr(node.checked_type, "shape", ()))
    return tuple(map(int, shape)) if all(isinstance(size, int) for size in shape) else ()


def _in_blocks(value: Any, shape: Sequence[int], factors: Sequence[int]) -> Any:
    """[A, B, H, W] as [A/a, B/b, H, W, a, b]. Zeros fill up the last blocks."""
    (first, second, *pixels), (a, b) = shape, factors
    if first % a or second % b:
        value = relay.nn.pad(value, [(0, -first % a), (0, -second % b), (0, 0), (0, 0)])
    return relay.op.transpose(
        relay.op.reshape(value, (-(-first // a), a, -(-second // b), b, *pixels)), (0, 2, 4, 5, 1, 3)
    )


def _with(call: Any, args: Sequence[Any], **changes: Any) -> Any:
    attributes = {key: call.attrs[key] for key in call.attrs.keys()} | changes  # noqa: SIM118
    built = getattr(relay.nn, operator_name(call).removeprefix("nn."))(*args, **attributes)
    return relay.Call(built.op, built.args, built.attrs, span=call.span)


class Packer:
    """An operator that has no packed form gets its operands unpacked, so the results never change."""

    def __init__(self, batch: int, channels: int) -> None:
        self._factors, self._layout = (batch, channels), f"NCHW{batch}n{channels}c"
        self._plain: dict[Any, Any] = {}
        self._blocked: dict[Any, Any] = {}

    def packed(self, function: Any) -> Any:
        region: set[Any] = set()
        for node in post_order(function):
            name = operator_name(node)
            if name in ("annotation.bitpack_start", "annotation.bitpack_end"):
                self._plain[node] = self._as_plain(node.args[0])
                region.update([node] if name.endswith("start") else [])
                continue
            if not region.isdisjoint(node.children):
                region.add(node)
                if len(_shape(node)) == 4 and (blocked := self._rewritten(node, name)) is not None:
                    self._blocked[node] = blocked
                    continue
            self._plain[node] = node.with_children(list(map(self._as_plain, node.children)))
        return self._plain[function]

    def _as_blocked(self, node: Any) -> Any:
        if node not in self._blocked:
            self._blocked[node] = _in_blocks(self._plain[node], _shape(node), self._factors)
        return self._blocked[node]

    def _as_plain(self, node: Any) -> Any:
        if node in self._blocked and node not in self._plain:
            shape = _shape(node)
            whole = [size + -size % factor for size, factor in zip(shape, (*self._factors, 1, 1), strict=True)]
            value = relay.op.reshape(relay.op.transpose(self._blocked[node], (0, 4, 1, 5, 2, 3)), whole)
            self._plain[node] = value if tuple(whole) == shape else relay.op.strided_slice(value, [0] * 4, list(shape))
        return self._plain.get(node, node)

    def _rewritten(self, call: Any, name: str) -> Any:
        if name == "nn.conv2d":
            return self._convolution(call)
        if not name or self._blocked.keys().isdisjoint(call.args):
            return None
        if name in _WITH_LAYOUT and {call.attrs.layout, call.attrs.out_layout} <= {"NCHW", ""}:
            return _with(call, [self._as_blocked(call.args[0])], layout=self._layout, out_layout="")
        if name == "nn.bias_add" and call.attrs.axis % 4 == 1:
            data, bias = call.args
            return self._as_blocked(data) + self._broadcast(bias, (1, _shape(call)[1], 1, 1))
        if name in _ELEMENTWISE:
            return relay.Call(
                call.op, [self._operand(arg, _shape(call)) for arg in call.args], call.attrs, span=call.span
            )
        return None

    def _operand(self, node: Any, result: tuple[int, ...]) -> Any:
        shape = (1, 1, 1, 1, *_shape(node))[-4:]
        if node in self._blocked and shape[:2] == result[:2]:
            return self._blocked[node]
        return self._broadcast(node, shape) if _shape(node) else self._as_plain(node)

    def _broadcast(self, node: Any, shape: tuple[int, ...]) -> Any:
        factors = [1 if size == 1 else factor for size, factor in zip(shape, self._factors, strict=False)]
        return _in_blocks(relay.op.reshape(self._as_plain(node), shape), shape, factors)

    def _convolution(self, call: Any) -> Any:
        (data, weight), attrs, lanes = call.args, call.attrs, self._factors[1]
        if (attrs.data_layout, attrs.kernel_layout, attrs.out_layout or "NCHW") != ("NCHW", "OIHW", "NCHW"):
            return None
        shape = _shape(weight)
        if not (shape and _shape(data)) or (
            attrs.groups > 1 and (shape[1] % lanes or shape[0] // attrs.groups % lanes)
        ):
            return None
        operands = self._as_blocked(data), _in_blocks(self._as_plain(weight), shape, (lanes, lanes))
        layouts = {"data_layout": self._layout, "kernel_layout": f"OIHW{lanes}o{lanes}i", "out_layout": ""}
        return _with(call, operands, channels=shape[0] + -shape[0] % lanes, **layouts)
