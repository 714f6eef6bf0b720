"""Running a function of `relay` on arrays, by the NumPy references and as compiled code."""

from functools import partial

import baton
from baton import ir, relay
from baton.base import dims
from baton.ops import interpreter


def inputs_for(*arrays, symbolic=False):
    return [
        ir.var(
            f"x{i}",
            shape=[dims.Symbol(f"n{i}_{axis}") for axis in range(array.ndim)] if symbolic else array.shape,
            dtype=array.dtype.name,
        )
        for i, array in enumerate(arrays)
    ]


def _module(build, inputs):
    result = build(*inputs)
    body = result.astuple() if isinstance(result, relay.TupleWrapper) else result
    return ir.IRModule.from_expr(ir.Function(inputs, body))


def _call(run, *arrays):
    results = list(run({f"x{i}": array for i, array in enumerate(arrays)}).values())
    return results if len(results) > 1 else results[0]


def evaluated(build, *arrays):
    """What the references give for `build(*arrays)`: an array, or a list of several."""
    return _call(partial(interpreter.run, _module(build, inputs_for(*arrays))), *arrays)


def both_ways(build, *arrays, symbolic=False):
    """`build` as two functions of arrays like `arrays`: interpreted, and compiled."""
    module = _module(build, inputs_for(*arrays, symbolic=symbolic))
    return [partial(_call, run) for run in (partial(interpreter.run, module), baton.compile(module, threads=2).run)]
