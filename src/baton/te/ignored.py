"""Arguments that TVM acts on and Baton does not, where silence would mislead about what was built or measured."""

import traceback
import warnings
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]


def warn_ignored(reason: str, /, **is_given: object) -> None:
    """Name the arguments whose values here are true, at the line of the user's program that passed them."""
    if names := [name for name, given in is_given.items() if given]:
        inside = [Path(frame.filename).is_relative_to(_PACKAGE) for frame in reversed(traceback.extract_stack())]
        verb = "is" if len(names) == 1 else "are"
        warnings.warn(f"{', '.join(names)} {verb} ignored: {reason}", stacklevel=[*inside, False].index(False) + 1)
