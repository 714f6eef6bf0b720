"""Searching the templates' configs for a model, within a budget of time."""

from baton.tuning.driver import tune

__all__ = ["tune"]
