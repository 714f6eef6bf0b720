"""Helpers for trying passes out, and well-known networks with random weights."""

from baton.relay.testing.helpers import *
