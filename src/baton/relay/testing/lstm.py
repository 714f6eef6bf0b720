"""An LSTM, unrolled. Unlike the other networks it is written with lets, tuples and calls of functions."""

from baton import ir
from baton.ir import Expr, TensorType, TupleGetItem, TupleType, Var
from baton.relay import op
from baton.relay.scope_builder import ScopeBuilder
from baton.relay.testing import layers
from baton.relay.testing.init import Workload, create_workload


def _parameters(hidden: int, dtype: str, infix: str = "") -> list[Var]:
    """The weight and the bias for the input, and then those for the hidden state."""
    shapes = {"weight": (4 * hidden, hidden), "bias": (4 * hidden,)}
    return [
        Var(f"{source}{infix}_{role}", TensorType(shape, dtype))
        for source in ("i2h", "h2h")
        for role, shape in shapes.items()
    ]


def lstm_cell(num_hidden: int, batch_size: int = 1, dtype: str = "float32", name: str = "") -> ir.Function:
    """One step: from an input, the states `(h, c)` and the parameters, to `(output, (h, c))`."""
    vector, wide = (TensorType((batch_size, size), dtype) for size in (num_hidden, 4 * num_hidden))
    pair = TupleType([vector, vector])
    result = TupleType([vector, pair])
    inputs, states, parameters = Var("inputs", vector), Var("states", pair), _parameters(num_hidden, dtype)
    scope = ScopeBuilder()

    def project(label: str, x: Expr, weight: Var, bias: Var) -> Expr:
        return scope.let((label, wide), layers.dense_add_bias(x, weight, bias, 4 * num_hidden, name=name + label))

    total = project("i2h", inputs, *parameters[:2]) + project("h2h", TupleGetItem(states, 0), *parameters[2:])
    quarters = op.split(scope.let(("gates", wide), total), 4, axis=1).astuple()
    gates = scope.let(("slice_gates", TupleType([vector] * 4)), quarters)
    activations = {"in_gate": op.sigmoid, "forget_gate": op.sigmoid, "in_transform": op.tanh, "out_gate": op.sigmoid}
    admit, keep, candidate, reveal = (
        scope.let((label, vector), activation(TupleGetItem(gates, number)))
        for number, (label, activation) in enumerate(activations.items())
    )
    cell = scope.let(("next_c", vector), keep * TupleGetItem(states, 1) + admit * candidate)
    hidden = scope.let(("next_h", vector), reveal * op.tanh(cell))
    scope.ret(scope.let(("ret", result), ir.Tuple([hidden, ir.Tuple([hidden, cell])])))
    return ir.Function([inputs, states, *parameters], scope.get(), result)


def get_net(iterations: int, num_hidden: int, batch_size: int = 1, dtype: str = "float32") -> ir.Function:
    """The last output of so many steps. Each step has its own parameters, and its own input named `data`."""
    if iterations < 1:
        raise layers.UnknownVariant(f"iterations is {iterations}, and must be at least 1")
    vector, scope = TensorType((batch_size, num_hidden), dtype), ScopeBuilder()
    pair = TupleType([vector, vector])
    zeros = scope.let(("zeros", vector), op.zeros(vector.shape, dtype))
    states = scope.let(("init_states", pair), ir.Tuple([zeros, zeros]))
    for step in range(iterations):
        cell = lstm_cell(num_hidden, batch_size, dtype)
        call = ir.Call(cell, [Var("data", vector), states, *_parameters(num_hidden, dtype, f"_{step}")])
        both = scope.let((f"call_{step}", TupleType([vector, pair])), call)
        output = scope.let((f"out_{step}", vector), TupleGetItem(both, 0))
        states = scope.let((f"states_{step}", pair), TupleGetItem(both, 1))
    scope.ret(output)
    body = scope.get()
    return ir.Function(ir.free_vars(body), body, vector)


def get_workload(iterations: int, num_hidden: int, batch_size: int = 1, dtype: str = "float32") -> Workload:
    return create_workload(get_net(iterations, num_hidden, batch_size, dtype))
