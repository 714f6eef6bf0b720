"""Partitioning small programs, and checking what must hold of any partitioned module."""

from contextlib import ExitStack, contextmanager

import numpy as np
from compiler.passes.graphs import SYMBOL_SIZE, operators
from support import random_array

import baton
from baton import ir, relay
from baton.base import dims
from baton.ops import interpreter
from baton.relay import transform
from baton.relay.testing.temp_op_attr import TempOpAttr


class Toy(baton.Backend):
    def __init__(self, *operators, name="toy", patterns=()):
        self.name, self.operators, self._patterns = name, operators, patterns

    def patterns(self):
        return self._patterns


@contextmanager
def supporting(**targets):
    """Register operators for targets, for a while."""
    with ExitStack() as stack:
        for target, names in targets.items():
            for name in names:
                stack.enter_context(TempOpAttr(name, f"target.{target}", lambda call: True))
        yield


def as_module(program):
    return program if isinstance(program, ir.IRModule) else ir.IRModule.from_expr(program)


def by_passes(program, *, include_non_call_ops=True, inputs=None, **targets):
    module = as_module(program)
    with supporting(**targets):
        marked = transform.AnnotateTarget(list(targets), include_non_call_ops)(module)
    return checked(transform.PartitionGraph()(transform.MergeCompilerRegions()(marked)), module, inputs)


def in_one_step(program, *, inputs=None, **targets):
    module = as_module(program)
    return checked(baton.partition(module, [Toy(*ops, name=name) for name, ops in targets.items()]), module, inputs)


def subgraphs(module):
    return {name.name_hint: f for name, f in module.functions.items() if "Compiler" in f.attrs}


def contents(module):
    """The operators of each subgraph, in the order in which they were made."""
    return [operators(function) for function in subgraphs(module).values()]


def random_inputs(module):
    rng, inputs = np.random.default_rng(0), {}
    for param in ir.infer_types(module)["main"].params:
        shape = [SYMBOL_SIZE if isinstance(size, dims.Dim) else size for size in param.tensor_type.shape]
        inputs[param.name_hint] = random_array(rng, shape, param.tensor_type.dtype)
    return inputs


def checked(result, original, inputs=None):
    """`result`, which must be well formed and give exactly the values of `original`."""
    inputs = inputs or random_inputs(original)
    np.testing.assert_equal(interpreter.run(result, inputs), interpreter.run(ir.infer_types(original), inputs))
    for function in result.functions.values():
        assert relay.analysis.well_formed(function)
        assert not ir.free_vars(function)
        assert not any(name.startswith("annotation.compiler") for name in operators(function))
    for name, function in subgraphs(result).items():
        assert (function.attrs["global_symbol"], function.attrs["Primitive"], function.attrs["Inline"]) == (name, 1, 1)
        assert not any(isinstance(node, ir.GlobalVar | ir.If | ir.Let) for node in ir.post_order(function))
        outputs = function.body.fields if isinstance(function.body, ir.Tuple) else [function.body]
        assert len(set(outputs)) == len(outputs)
        assert not set(outputs) & set(function.params)
    return result
