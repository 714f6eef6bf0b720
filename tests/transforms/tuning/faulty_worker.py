"""A tuning worker with candidates that crash, hang and miscompute, and whose clock says what the test wants."""

import json
import os
import time

from baton.transforms.tuning import trial

CRASHES, HANGS, MISCOMPUTES, FASTEST = 1, 2, 3, 4  # Values of the knob `vectors`.


def serve(request):
    message = json.loads(request)
    vectors = message["trial"]["config"]["vectors"]
    if vectors == CRASHES:
        os.abort()
    if vectors == HANGS:
        time.sleep(1000)
    if vectors != MISCOMPUTES:
        return json.dumps({"times": [0.5 if vectors == FASTEST else 1] * 7, "default_times": [1] * 7}).encode()
    honest = trial.interpreter.apply_operator
    trial.interpreter.apply_operator = lambda *args: honest(*args) + 1
    return trial.serve(request)
