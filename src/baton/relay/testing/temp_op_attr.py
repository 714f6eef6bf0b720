"""Registering something for an operator, for a while."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from baton.relay.op import get


@contextmanager
def TempOpAttr(op_name: str, attr_key: str, attr_value: Any) -> Iterator[None]:
    op = get(op_name)
    before = op.get_attr(attr_key)
    op.reset_attr(attr_key)
    op.set_attr(attr_key, attr_value)
    try:
        yield
    finally:
        op.reset_attr(attr_key)
        if before is not None:
            op.set_attr(attr_key, before)
