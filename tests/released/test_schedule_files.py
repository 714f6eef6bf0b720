"""A schedule that an earlier release saved."""

from pathlib import Path

import numpy as np

from baton import te
from baton.meta_schedule.stored import load_json


def test_version_1_opens_whole():
    schedule = load_json(Path(__file__).with_name("schedule_v1.json").read_text())
    stages = {stage.op.name: stage for stage in schedule.stages}
    assert (stages["B"].op.tag, stages["B"].op.attrs) == ("rows", {"note": [1, "two"]})
    assert stages["B.rf"].attach_stage is stages["B"]
    a, result = np.arange(24, dtype="float32").reshape(4, 6), np.zeros(4, "float32")
    te.build(schedule, [stages["A"].op.output(0), schedule.outputs[0].output(0)])(a, result)
    assert result.tolist() == [2.5, 8, 16.5, 11.5]
