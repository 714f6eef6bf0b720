"""Arguments that TVM acts on and Baton does not, where silence would mislead about what was built or measured."""

from baton.base.errors import warn


def warn_ignored(reason: str, /, **is_given: object) -> None:
    """Name the arguments whose values here are true."""
    if names := [name for name, given in is_given.items() if given]:
        verb = "is" if len(names) == 1 else "are"
        warn(f"{', '.join(names)} {verb} ignored: {reason}")
