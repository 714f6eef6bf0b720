"""Measuring configs."""

from baton.autotvm.measure.measure import Builder, BuildResult, MeasureErrorNo, MeasureInput, MeasureResult, Runner
from baton.autotvm.measure.measure_methods import EstimateRunner, LocalBuilder, LocalRunner, RPCRunner
from baton.autotvm.measure.option import create_measure_batch, measure_option

__all__ = [
    "BuildResult",
    "Builder",
    "EstimateRunner",
    "LocalBuilder",
    "LocalRunner",
    "MeasureErrorNo",
    "MeasureInput",
    "MeasureResult",
    "RPCRunner",
    "Runner",
    "create_measure_batch",
    "measure_option",
]
