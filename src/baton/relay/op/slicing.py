"""Slicing, splitting and joining."""

from baton.relay.op._building import builder

__all__ = ["concatenate", "strided_slice"]

strided_slice = builder("strided_slice")
concatenate = builder("concatenate")
