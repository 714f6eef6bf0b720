"""Calibration: the statistics of a model's tensors over a data set."""

from baton.transforms.offload.calibration.calibrating import calibrate, calibrate_nodes
from baton.transforms.offload.calibration.result import Boundary, Calibration
from baton.transforms.offload.calibration.statistics import Statistics

__all__ = ["Boundary", "Calibration", "Statistics", "calibrate", "calibrate_nodes"]
