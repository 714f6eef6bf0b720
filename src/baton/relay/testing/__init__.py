"""Helpers for trying passes out, and well-known networks with random weights."""

from baton.relay.testing import (
    byoc,
    dcgan,
    densenet,
    dqn,
    inception_v3,
    init,
    layers,
    lstm,
    mlp,
    mobilenet,
    resnet,
    resnet_3d,
    squeezenet,
    synthetic,
    vgg,
)
from baton.relay.testing.gradients import *
from baton.relay.testing.helpers import *
from baton.relay.testing.init import create_workload
from baton.relay.testing.nat import *
