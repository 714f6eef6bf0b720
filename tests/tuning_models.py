"""Small models for the tests of tuning."""

import numpy as np
from support import random_array

import baton
from baton import kernels, relay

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
    used, prepare = [], kernels.prepare
    monkeypatch.setattr(kernels, "prepare", lambda *args: used.append(args[3]) or prepare(*args))
    return used
