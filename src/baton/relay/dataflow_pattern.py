"""The dataflow pattern language. It lives in `baton.ir.patterns`, where the layers below `relay` can use it too."""

from baton.ir.patterns import *  # noqa: F403
from baton.ir.patterns import __all__ as __all__
