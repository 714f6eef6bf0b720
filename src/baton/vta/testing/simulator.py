"""The simulator's counters."""

from baton.vta.simulator import clear_stats, stats

__all__ = ["clear_stats", "enabled", "stats"]


def enabled() -> bool:
    """The simulator needs only NumPy, so it is always there."""
    return True
