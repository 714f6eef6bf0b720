"""Operators that make a tensor."""

from baton.relay.op._building import builder

__all__ = ["full", "ones", "shape_of", "zeros"]

full = builder("full")
zeros = builder("zeros")
ones = builder("ones")
shape_of = builder("shape_of")
