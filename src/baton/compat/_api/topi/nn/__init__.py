"""`tvm.topi.nn`."""

from baton.compat._api.topi.nn.utils import get_pad_tuple, get_pad_tuple1d, get_pad_tuple3d
