"""The tags by which a schedule tells what kind of operation it has before it."""

from baton.te.computing import scoped_tag

ELEMWISE = "elemwise"
BROADCAST = "broadcast"
INJECTIVE = "injective"
COMM_REDUCE = "comm_reduce"
COMM_REDUCE_IDX = "comm_reduce_idx"


def is_broadcast(tag: str) -> bool:
    """Whether each element comes from the same position of the inputs, after broadcasting."""
    return tag.startswith((ELEMWISE, BROADCAST))


def is_injective(tag: str) -> bool:
    """Whether each element comes from some position of the inputs, with no reduction."""
    return tag.startswith((ELEMWISE, BROADCAST, INJECTIVE))


def own(tag: str) -> str:
    """`tag`, unless the caller is in a tag scope, whose tag then holds."""
    return "" if scoped_tag("") else tag
