"""MetaSchedule's flow for data sets: networks, the tasks in them, and their loops as JSON."""

from baton.meta_schedule import relay_integration, testing
from baton.meta_schedule.relay_integration import ExtractedTask, extract_tasks, is_spatial
from baton.meta_schedule.stored import load_json, save_json

__all__ = [
    "ExtractedTask",
    "extract_task_from_relay",
    "extract_tasks",
    "is_spatial",
    "load_json",
    "relay_integration",
    "save_json",
    "testing",
]

extract_task_from_relay = extract_tasks  # Its older name.
