"""Convolutions."""

from baton.relay.op._building import builder

__all__ = ["conv1d", "conv2d", "conv3d"]

conv1d = builder("nn.conv1d")
conv2d = builder("nn.conv2d")
conv3d = builder("nn.conv3d")
