"""Registering a `rule(attrs, inputs, types)` for the passes in `relay.qnn.transform`."""

from typing import Any

from baton.relay.op.op import Hook, register_op_attr

__all__ = ["register_qnn_canonicalize", "register_qnn_legalize"]


def register_qnn_legalize(op_name: str, legal_op: Hook = None, level: int = 10) -> Any:
    return register_op_attr(op_name, "FTVMQnnLegalize", legal_op, level)


def register_qnn_canonicalize(op_name: str, legal_op: Hook = None, level: int = 10) -> Any:
    return register_op_attr(op_name, "FTVMQnnCanonicalize", legal_op, level)
