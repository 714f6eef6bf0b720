"""Changing a tensor's layout."""

from baton.relay.op._building import builder

__all__ = ["layout_transform"]

layout_transform = builder("layout_transform")
