"""Errors that a program written for onnxruntime catches, and that are Baton's too."""

import sys
from functools import cache

from baton.base.errors import BatonError, FormatError, InputError, UnsupportedError

# onnxruntime's classes by name, and ours for each.
_KINDS: dict[str, type[BatonError]] = {
    "Fail": BatonError,
    "InvalidArgument": InputError,
    "InvalidGraph": FormatError,
    "InvalidProtobuf": FormatError,
    "NoSuchFile": FormatError,
    "NotImplemented": UnsupportedError,
}


class MissingInputError(InputError, ValueError):
    """onnxruntime raises a ValueError for this."""


def error(kind: str, message: str) -> BatonError:
    """It is also of onnxruntime's class named `kind`, if the program has imported that."""
    theirs = getattr(sys.modules.get("onnxruntime.capi.onnxruntime_pybind11_state"), kind, None)
    return (_both(kind, theirs) if theirs else _KINDS[kind])(message)


def translated(failure: BatonError) -> BatonError:
    kinds = ((InputError, "InvalidArgument"), (UnsupportedError, "NotImplemented"), (FormatError, "InvalidGraph"))
    return error(next((kind for ours, kind in kinds if isinstance(failure, ours)), "Fail"), str(failure))


@cache
def _both(kind: str, theirs: type[Exception]) -> type[BatonError]:
    members = {"__module__": "baton", "__reduce__": lambda self: (error, (kind, str(self)))}
    return type(kind, (_KINDS[kind], theirs), members)
