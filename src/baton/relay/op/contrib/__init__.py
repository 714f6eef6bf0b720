"""What other compilers declare about themselves."""

from baton.relay.op.contrib import dnnl, register
from baton.relay.op.contrib.register import *
