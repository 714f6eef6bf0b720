"""`tvm.relay.op.op_attrs`: a class for each record of attributes, for `isinstance`."""

from functools import cache

from baton.ir import Attrs
from baton.ir.table.attributes import layouts


class _Record(type):
    def __instancecheck__(cls, attrs: object) -> bool:
        key = attrs.op.name if isinstance(attrs, Attrs) else getattr(attrs, "type_key", "")
        return layouts().get(key) is layouts()[f"relay.attrs.{cls.__name__}"]


@cache
def __getattr__(name: str) -> type:
    if f"relay.attrs.{name}" not in layouts():
        raise AttributeError(name)
    return _Record(name, (), {})
