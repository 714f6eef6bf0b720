"""`tvm.parser`, where the parser's functions were before they moved to `tvm.relay`."""

from baton.relay.parser import SpanCheck, fromtext, parse, parse_expr
