"""A calibration that an earlier release saved."""

from pathlib import Path

import numpy as np

import baton


def test_version_1_opens_whole():
    calibration = baton.Calibration.load(Path(__file__).with_name("calibration_v1.json"))
    x = np.array([[-1.5, 0], [0.25, 3]])
    [entering], [leaving] = calibration.subgraphs["part"].inputs, calibration.subgraphs["part"].outputs
    assert calibration.samples == 2 and calibration.ranges() == {"x": (-1.5, 3), "add_0": (-3, 6)}
    for statistics, values in [(entering, x), (leaving, x + x), *zip(entering.channels, x.T, strict=True)]:
        counts, edges = statistics.histogram()
        assert counts.tolist() == np.histogram(values, edges)[0].tolist() and counts.sum() == values.size
