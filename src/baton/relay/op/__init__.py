"""A function for each operator, with Relay's names and arguments. The operators themselves are in `baton.ops`."""

from baton.relay.op import annotation, contrib, image, nn, op, vision
from baton.relay.op.annotation import debug, device_copy
from baton.relay.op.creation import *
from baton.relay.op.elementwise import *
from baton.relay.op.fourier import *
from baton.relay.op.indexing import *
from baton.relay.op.layout import *
from baton.relay.op.masking import *
from baton.relay.op.op import *
from baton.relay.op.ordering import *
from baton.relay.op.reduction import *
from baton.relay.op.shape import *
from baton.relay.op.slicing import *

__all__ = [name for name, value in dict(globals()).items() if callable(value)]  # Not the modules that they come from.
