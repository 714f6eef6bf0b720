"""Sharing a model out among back ends: partitioning, calibration, pipelines and the bundled back ends."""
