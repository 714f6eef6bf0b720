"""Padding, upsampling, and moving between space and depth or batch."""

from baton.relay.op._building import builder

__all__ = ["pad"]

pad = builder("nn.pad")
