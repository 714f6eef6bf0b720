"""`tvm.micro.testing`."""

from baton.compat._api._boards import micro
from baton.te.targets import Target


def get_target(platform: str, board: str | None = None) -> Target:
    """A board that is not among `target.micro`'s models gets portable C."""
    return micro(board or "host")
