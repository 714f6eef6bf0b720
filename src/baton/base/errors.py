"""The error types, and what messages share. Every failure that a user can cause is a BatonError."""

import contextlib
import os
import sys
import warnings
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from pathlib import Path
from traceback import walk_stack

_OWN_FILES = (f"{Path(__file__).parents[1]}{os.sep}", contextlib.__file__)


class BatonError(RuntimeError):
    """A failure whose message names its cause."""


class FormatError(BatonError):
    """A file is missing, damaged or not what it claims to be."""


class UnsupportedError(BatonError):
    """The model is valid but asks for something that Baton does not do."""


class LimitError(UnsupportedError):
    """The model is beyond one of `baton.base.limits`."""


class InputError(BatonError):
    """The values given to a model do not suit it."""


class BackendError(BatonError):
    """A back end is missing, or failed on a subgraph."""


class ArgumentError(BatonError, TypeError):
    """A function is given the wrong kind of thing."""


class ScheduleError(BatonError):
    """A tensor expression or its schedule is not legal."""


class DiagnosticError(BatonError):
    """A program is wrong at some place in it."""


class ParseError(FormatError, DiagnosticError):
    """Relay text breaks the grammar, or names something that does not exist."""


class TypeCheckError(DiagnosticError):
    """A program is ill-typed."""


class StructureError(BatonError, ValueError):
    """Two programs that should be the same are not."""


class OpError(BatonError):
    """An operator rejects its arguments. The type checker adds the operator, the place and the types."""

    def __init__(self, problem: str, fix: str = "") -> None:
        super().__init__(problem)
        self.problem, self.fix = problem, fix


class OpenSizeError(OpError, TypeCheckError, UnsupportedError, TypeError):
    """A number is needed, and the size is symbolic. The compiler can then wait for the shapes of the inputs."""


def warn(message: str) -> None:
    """Warn at the line of the user's program that led here."""
    files = (frame.f_code.co_filename for frame, _ in walk_stack(sys._getframe()))
    level = next((number for number, file in enumerate(files, 1) if not file.startswith(_OWN_FILES)), 1)
    warnings.warn(message, stacklevel=level)


def abridged(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def suggestion(name: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """The end of a message about an unknown `name`. Empty if none of the `known` is as alike as `cutoff`."""
    return "".join(f"; the nearest is {match!r}" for match in get_close_matches(name, known, 1, cutoff))
