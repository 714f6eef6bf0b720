"""Reverse-mode differentiation. The operators' own gradients are in `ops`."""

from baton.transforms.autodiff.gradient import differentiate, value_and_grad

__all__ = ["differentiate", "value_and_grad"]
