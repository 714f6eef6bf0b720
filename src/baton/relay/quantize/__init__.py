"""Relay's automatic quantization, whose result a shift-only accelerator can run. `baton.quantize` is more accurate."""

from baton.relay.quantize._quantize import *
