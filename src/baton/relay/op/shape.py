"""Operators that rearrange a tensor."""

from baton.relay.op._building import builder

__all__ = ["broadcast_to", "expand_dims", "repeat", "reshape", "squeeze", "tile", "transpose"]

reshape = builder("reshape")
expand_dims = builder("expand_dims")
squeeze = builder("squeeze")
transpose = builder("transpose")
broadcast_to = builder("broadcast_to")
tile = builder("tile")
repeat = builder("repeat")
