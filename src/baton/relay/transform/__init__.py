"""Relay's passes, and the machinery that runs them. The algorithms are in `baton.compiler.passes`."""

from baton.relay.transform import instrument
from baton.relay.transform.algebraic import *
from baton.relay.transform.devices import *
from baton.relay.transform.differentiation import *
from baton.relay.transform.dynamic import *
from baton.relay.transform.fake_quantization_to_integer import *
from baton.relay.transform.functional import *
from baton.relay.transform.layout import *
from baton.relay.transform.manager import *
from baton.relay.transform.partitioning import *
from baton.relay.transform.spans import *
