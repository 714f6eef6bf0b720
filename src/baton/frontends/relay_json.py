"""Relay programs as JSON, in the format of TVM 0.18."""

from typing import Any

import baton.ops  # noqa: F401  Registers the operators.
from baton.ir.table import reader, writer


def save_json(node: Any) -> str:
    """A module, expression, type, span or tensor, or a list or map of those."""
    return writer.to_json(node)


def load_json(text: str | bytes) -> Any:
    """What `save_json` was given, here or in TVM. A list comes back as a tuple."""
    return reader.from_json(text)
