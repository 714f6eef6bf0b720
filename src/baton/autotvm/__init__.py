"""AutoTVM's interface: templates with knobs, tuners that search them, and logs of what they found."""

from baton.autotvm import callback, graph_tuner, measure, record, task, tophub, tuner
from baton.autotvm.measure import (
    EstimateRunner,
    LocalBuilder,
    LocalRunner,
    MeasureErrorNo,
    MeasureInput,
    MeasureResult,
    RPCRunner,
    measure_option,
)
from baton.autotvm.task import ApplyGraphBest as apply_graph_best
from baton.autotvm.task import ApplyHistoryBest as apply_history_best
from baton.autotvm.task import (
    ConfigEntity,
    ConfigSpace,
    DispatchContext,
    FallbackContext,
    create,
    get_config,
    register_topi_compute,
    register_topi_schedule,
    template,
)

__all__ = [
    "ConfigEntity",
    "ConfigSpace",
    "DispatchContext",
    "EstimateRunner",
    "FallbackContext",
    "LocalBuilder",
    "LocalRunner",
    "MeasureErrorNo",
    "MeasureInput",
    "MeasureResult",
    "RPCRunner",
    "apply_graph_best",
    "apply_history_best",
    "callback",
    "create",
    "get_config",
    "graph_tuner",
    "measure",
    "measure_option",
    "record",
    "register_topi_compute",
    "register_topi_schedule",
    "task",
    "template",
    "tophub",
    "tuner",
]
