"""The operators of neural networks."""

from baton.relay.op.nn.convolution import *
from baton.relay.op.nn.layers import *
from baton.relay.op.nn.pooling import *
from baton.relay.op.nn.sparse import *
from baton.relay.op.nn.spatial import *
from baton.relay.op.nn.utils import *
