"""Reading and writing at indices that a tensor holds."""

from baton.relay.op._building import builder

__all__ = ["gather", "take"]

take = builder("take")
gather = builder("gather")
