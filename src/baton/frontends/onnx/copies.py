"""Telling which value another is a copy of, before any node is converted."""

from typing import Any

import onnx

from baton.frontends.onnx.plans import Plan
from baton.frontends.onnx.reader import to_array
from baton.frontends.onnx.registry import DEFAULT_DOMAINS


def original(plan: Plan, name: str) -> str:
    """A copy is `Identity(x)`, or as Paddle writes it, `Squeeze(Add(Unsqueeze(x, [0]), 0), [0])`."""
    nodes = (step.node for step in plan.steps if step.node.domain in DEFAULT_DOMAINS)
    producers = {output: node for node in nodes for output in node.output}

    def made_by(name: str, op_type: str) -> onnx.NodeProto | None:
        node = producers.get(name)
        return node if node and node.op_type == op_type and node.input else None

    def operand(node: onnx.NodeProto) -> list[Any] | None:
        """The second, if it is a constant of one element. Older opsets have it as an attribute."""
        if len(node.input) < 2:
            return next((list(attribute.ints) for attribute in node.attribute), None)
        constant = producers.get(node.input[1], onnx.NodeProto())
        values = (a.t for a in constant.attribute if constant.op_type == "Constant" and a.name == "value")
        stored = next(values, plan.weights.get(node.input[1]))
        return to_array(stored).ravel().tolist() if stored and list(stored.dims) in ([], [1]) else None

    while True:
        if copy := made_by(name, "Identity"):
            name = copy.input[0]
            continue
        squeeze = made_by(name, "Squeeze")
        add = squeeze and made_by(squeeze.input[0], "Add")
        unsqueeze = add and made_by(add.input[0], "Unsqueeze")
        if not (
            squeeze and add and unsqueeze and operand(add) == [0] and operand(squeeze) == operand(unsqueeze) == [0]
        ):
            return name
        name = unsqueeze.input[0]
