"""What can go wrong on the way to the accelerator, and on it."""

from baton import BatonError


class LoweringError(BatonError):
    """A schedule asks for something that no instruction does."""


class BufferOverflowError(BatonError):
    """A schedule or an instruction reaches past the end of a memory."""


class MissingTokenError(BatonError):
    """Two queues touch the same memory, and no token says which goes first."""


class DeadlockError(BatonError):
    """Queues wait for tokens that never come."""
