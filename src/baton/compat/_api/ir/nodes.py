"""Making a node from the name of its type."""

from typing import Any

from baton.compat._api import tir
from baton.ir.table.attributes import make_attrs
from baton.ir.table.records import BY_KEY


def make_node(type_key: str, **kwargs: Any) -> Any:
    """Mostly for attributes, as in `make_node("DictAttrs", Primitive=1)`."""
    if type_key in ("IntImm", "FloatImm"):
        return getattr(tir, type_key)(**kwargs)
    if type_key in BY_KEY:
        return BY_KEY[type_key].node(*map(kwargs.get, BY_KEY[type_key].fields))
    return make_attrs(type_key, kwargs)
