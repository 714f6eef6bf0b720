"""TVM's own division of the operators into modules."""

from baton.compat._api.relay import op_attrs
from baton.relay import op as _all

algorithm = reduce = tensor = transform = _make = _all
