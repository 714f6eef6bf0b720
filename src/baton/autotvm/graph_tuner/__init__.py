"""Choosing one record for each layer, with the cost of converting between their layouts counted."""

from baton.autotvm.graph_tuner import utils
from baton.autotvm.graph_tuner.layouts import register_layouts
from baton.autotvm.graph_tuner.tuners import BaseGraphTuner, DPTuner, PBQPTuner

__all__ = ["BaseGraphTuner", "DPTuner", "PBQPTuner", "register_layouts", "utils"]
