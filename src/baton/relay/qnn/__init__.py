"""Operators on quantized tensors, and the passes that lower them. docs/relay.md has their rounding rules."""

from baton.relay.qnn import op, transform
from baton.relay.qnn.op.qnn import *
