"""TVM's `save_json` and `load_json`, which take loops and schedules besides programs."""

from typing import Any

from baton.ir.table import reader, writer
from baton.meta_schedule import loop_json
from baton.te import storage


def save_json(node: Any) -> str:
    """A module, expression, type, span or tensor, a list or map of those, a task's loops, or a `te` schedule."""
    if isinstance(node, storage.STORED):
        return storage.to_json(node)
    return loop_json.to_json(node) if isinstance(node, loop_json.LoopModule) else writer.to_json(node)


def load_json(json_str: str | bytes) -> Any:
    """What `save_json` was given, here or in TVM. A list comes back as a tuple."""
    if storage.is_stored(json_str):
        return storage.from_json(json_str)
    return (loop_json if loop_json.is_loop_json(json_str) else reader).from_json(json_str)
