"""The qnn operators, and registering rules for them."""

from baton.relay.qnn.op import canonicalizations
from baton.relay.qnn.op.op import *
from baton.relay.qnn.op.qnn import *
