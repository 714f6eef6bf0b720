"""`T.int32(10)` and its kin."""

from functools import partial

from baton.base import dtypes
from baton.compat._api.tir import const

globals().update({dtype: partial(const, dtype=dtype) for dtype in dtypes.ALL})
