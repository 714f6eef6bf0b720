"""Tasks: templates, their spaces of configs, and the contexts that pick from them."""

from baton.autotvm.task.dispatcher import (
    ApplyConfig,
    ApplyGraphBest,
    ApplyHistoryBest,
    DispatchContext,
    FallbackContext,
    clear_fallback_cache,
)
from baton.autotvm.task.flops import compute_flop
from baton.autotvm.task.registry import args_to_workload, deserialize_args, serialize_args
from baton.autotvm.task.relay_integration import extract_from_multiple_program, extract_from_program, register_extractor
from baton.autotvm.task.space import ConfigEntity, ConfigSpace
from baton.autotvm.task.task import Task, create, get_config, template
from baton.autotvm.task.topi_integration import (
    TaskExtractEnv,
    get_workload,
    register_topi_compute,
    register_topi_schedule,
)

__all__ = [
    "ApplyConfig",
    "ApplyGraphBest",
    "ApplyHistoryBest",
    "ConfigEntity",
    "ConfigSpace",
    "DispatchContext",
    "FallbackContext",
    "Task",
    "TaskExtractEnv",
    "args_to_workload",
    "clear_fallback_cache",
    "compute_flop",
    "create",
    "deserialize_args",
    "extract_from_multiple_program",
    "extract_from_program",
    "get_config",
    "get_workload",
    "register_extractor",
    "register_topi_compute",
    "register_topi_schedule",
    "serialize_args",
    "template",
]
