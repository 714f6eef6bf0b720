"""What other compilers declare about themselves."""

from baton.relay.op.contrib import register
from baton.relay.op.contrib.register import *
