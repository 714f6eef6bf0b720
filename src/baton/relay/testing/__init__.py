"""Helpers for trying passes out, and well-known networks with random weights."""

from baton.relay.testing import init, layers, mlp
from baton.relay.testing.helpers import *
from baton.relay.testing.init import create_workload
