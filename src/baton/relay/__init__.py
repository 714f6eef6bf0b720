"""Relay, under its own names: building programs, transforming them and running them. See docs/relay.md."""

from baton.relay import (
    adt,
    analysis,
    backend,
    base,
    dataflow_pattern,
    expr,
    expr_functor,
    frontend,
    function,
    loops,
    op,
    prelude,
    qnn,
    quantize,
    transform,
    ty,
)
from baton.relay.adt import *
from baton.relay.backend import vm
from baton.relay.base import *
from baton.relay.build_module import *
from baton.relay.expr import *
from baton.relay.expr_functor import *
from baton.relay.function import *
from baton.relay.op import *
from baton.relay.op import annotation, image, nn, vision
from baton.relay.param_dict import *
from baton.relay.parser import *
from baton.relay.prelude import Prelude
from baton.relay.scope_builder import *
from baton.relay.splitting import *
from baton.relay.ty import *
from baton.relay.type_functor import *
