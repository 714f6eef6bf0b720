"""`tvm.relay.base`."""

from baton.ir.printer import astext


def pretty_print(obj: object) -> str:
    return str(obj)
