"""Small models and stand-ins for the tests of tuning."""

import numpy as np
from support import random_array

import baton
from baton import relay
from baton.compiler import kernels
from baton.transforms.tuning import confirmation, tune
from baton.transforms.tuning.trial import Outcome

RANDOM = np.random.default_rng(0)
X, WEIGHT = random_array(RANDOM, (6, 40)), random_array(RANDOM, (96, 40))


def dense(rows=6):
    """One product, with `X` for an input."""
    x = relay.var("x", shape=(rows, 40))
    return baton.IRModule.from_expr(relay.nn.relu(relay.nn.dense(x, relay.const(WEIGHT))))


def expected():
    return np.maximum(X @ WEIGHT.T, 0)


def narrow_knobs(monkeypatch, values):
    """Leave one knob to search, so that a run ends when its values do and not by the clock."""
    knobs = kernels.knobs
    monkeypatch.setattr(
        kernels, "knobs", lambda *args: {k: values if k == "vectors" else v[:1] for k, v in knobs(*args).items()}
    )


def configs_used(monkeypatch):
    """The list that the config of each layer joins as it is compiled."""
    used, choose = [], kernels.choose
    monkeypatch.setattr(kernels, "choose", lambda *args: used.append(args[3]) or choose(*args))
    return used


class Scripted:
    """In place of the workers: `ratio(trial)` is how long a config takes, against the default."""

    width = 1

    def __init__(self, ratio):
        self.ratio, self.asked = ratio, []

    def measure(self, trials, deadline):
        for position, each in enumerate(trials):
            self.asked.append(each)
            usual = each.layer.flops * 5e-11
            yield position, Outcome([self.ratio(each) * usual] * 7, [usual] * 7)

    def close(self):
        pass


def scripted(monkeypatch, ratio, losers=lambda *_: []):
    measurer = Scripted(ratio)
    monkeypatch.setattr(tune, "Processes", lambda *_: measurer)
    monkeypatch.setattr(confirmation, "losers", losers)
    monkeypatch.setattr(confirmation, "rivals", lambda *_: [])
    return measurer


def wide_wins(each):
    return 0.5 if each.config["vectors"] == 4 else 1.1
