"""Small programs that several tests of the virtual machine run."""

import numpy as np

from baton import ir, relay, te
from baton.base.dims import ANY
from baton.ops.base import Operator
from baton.ops.dynamic import Measure

INT = ir.TensorType((), "int32")
WEIGHT = np.sin(np.arange(64, dtype="float32")).reshape(8, 8)


def machine(program):
    return relay.vm.VirtualMachine(relay.vm.compile(program))


def count(program, op):
    """How many instructions of this kind the program compiles to."""
    routines = relay.vm.compile(program)._content.program.routines
    return sum(instruction.op == op for routine in routines for instruction in routine.code)


def lists():
    """A module that has a generic list, with the type and its constructors."""
    name, item = ir.GlobalTypeVar("Chain"), ir.TypeVar("A")
    link, end = ir.Constructor("Link", [item, name(item)], name), ir.Constructor("End", [], name)
    return ir.IRModule({}, {name: ir.TypeData(name, [item], [link, end])}), name, link, end


def recurrent():
    """`main(x, steps)` applies a layer `steps` times to any number of rows, and also gives `steps` back."""
    rows = ir.TensorType((ANY, 8))
    repeat, state, left = ir.GlobalVar("repeat"), ir.Var("state", rows), ir.Var("left", INT)
    step = repeat(relay.tanh(relay.nn.dense(state, ir.const(WEIGHT))), left - 1)
    x, steps = ir.Var("x", rows), ir.Var("steps", INT)
    return ir.IRModule(
        {
            repeat: ir.Function([state, left], ir.If(left > 0, step, state), rows),
            "main": ir.Function([x, steps], ir.Tuple([repeat(x, steps), steps, ir.const([7, 8])])),
        }
    )


def recurrent_answer(x, steps):
    for _ in range(steps):
        x = np.tanh(x.astype("float64") @ WEIGHT.T)
    return x


def ones_of_shape(sizes):
    """Of the shape `sizes`, which has two entries."""
    return relay.sum(Measure()(sizes).astype("float32"), axis=0) + 1.0


@ir.operator("test.reversed_if_odd", ir.Fusion.INJECTIVE)
class ReversedIfOdd(Operator):
    """Its kernel cannot be written for a symbolic length."""

    def infer(self, data: ir.TensorType) -> ir.TensorType:
        return data

    def compute(self, data):
        [length] = ir.TensorType(data.shape).concrete_shape
        return te.compute(data.shape, lambda i: data[length - 1 - i if length % 2 else i])


@ir.operator("test.every_other", ir.Fusion.INJECTIVE)
class EveryOther(Operator):
    """Its type rule gives up on a symbolic length."""

    def infer(self, data: ir.TensorType) -> ir.TensorType:
        return ir.TensorType([data.shape[0] // 2 if isinstance(data.shape[0], int) else ANY], data.dtype)

    def compute(self, data):
        return te.compute([data.shape[0] // 2], lambda i: data[2 * i])
