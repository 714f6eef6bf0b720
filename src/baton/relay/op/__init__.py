"""A function for each operator, with Relay's names and arguments. The operators themselves are in `baton.ops`."""

from baton.relay.op import annotation, image, nn, op, vision
from baton.relay.op.creation import *
from baton.relay.op.elementwise import *
from baton.relay.op.indexing import *
from baton.relay.op.op import *
from baton.relay.op.ordering import *
from baton.relay.op.reduction import *
from baton.relay.op.shape import *
from baton.relay.op.slicing import *
