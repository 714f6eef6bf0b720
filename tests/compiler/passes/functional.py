"""Small programs in the functional language, and random ones that are rich in effects."""

import random

import numpy as np

from baton import ir, relay
from baton.ir import Function, If, Let, RefCreate, RefRead, RefWrite, Tuple, TupleGetItem, Var, const
from baton.ops import interpreter

INT = ir.TensorType((), "int32")
UNARY = ir.FuncType([INT], INT)
_ITEM = ir.TypeVar("Item")
STACK = ir.GlobalTypeVar("Stack")
PUSH, EMPTY = ir.Constructor("Push", [_ITEM, STACK(_ITEM)], STACK), ir.Constructor("Empty", [], STACK)
TYPES = {STACK: ir.TypeData(STACK, [_ITEM], [PUSH, EMPTY])}


def number(name="x"):
    return Var(name, INT)


def lets(*steps):
    """`lets((a, 1), statement, ..., result)`"""
    *steps, result = steps
    for step in reversed(steps):
        result = Let(*(step if isinstance(step, tuple) else (Var("_"), step)), result)
    return result


def program(main, functions=None):
    return ir.infer_types(ir.IRModule.from_expr(main, functions, TYPES))


def nodes(root, kind):
    return [node for node in ir.post_order(root) if isinstance(node, kind)]


def run(module, *args):
    return interpreter.evaluate(module.get_global_var("main")(*map(const, args)), module=module)


def assert_same(function, expected):
    ir.assert_structural_equal(function, program(expected)["main"])


def transformed(module, *passes, args=(3,)):
    """The result of the passes, having checked its value and that the input is as it was."""
    result, before = module, dict(module.functions)
    for step in passes:
        result = step(result)
    assert module.functions == before
    assert all(map(relay.analysis.well_formed, result.functions.values()))
    np.testing.assert_equal(run(result, *args), run(module, *args))
    return result


def unpack(stack, on_push, on_empty):
    top, rest = Var("top"), Var("rest")
    push = ir.PatternConstructor(PUSH, [ir.PatternVar(top), ir.PatternVar(rest)])
    return ir.Match(stack, [ir.Clause(push, on_push(top, rest)), ir.Clause(ir.PatternConstructor(EMPTY), on_empty)])


def fold_stack(name):
    """A generic right fold, to be defined as `name`."""
    item, total = ir.TypeVar("A"), ir.TypeVar("B")
    f, start, stack = Var("f", ir.FuncType([item, total], total)), Var("start", total), Var("stack", STACK(item))
    body = unpack(stack, lambda top, rest: f(top, name(f, start, rest)), start)
    return Function([f, start, stack], body, total, [item, total])


class RandomProgram:
    """Every program ends: closures never see a reference to a function, and loops count down."""

    KINDS = ("int", "int", "cell", "function", "pair", "stack", "slot")

    def __init__(self, seed):
        self.rng, self.fold, self.helper = random.Random(seed), ir.GlobalVar("fold"), None
        helper = self.function([], 3).with_attr("Inline", 1)
        self.helper = ir.GlobalVar("helper")
        x, y = number("x"), number("y")
        main = Function([x, y], self.block([("int", x), ("int", y)], 4, "int"))
        self.module = program(main, {self.fold: fold_stack(self.fold), self.helper: helper})

    def function(self, known, depth):
        x = number()
        return Function([x], self.block([*(k for k in known if k[0] != "slot"), ("int", x)], depth, "int"))

    def block(self, known, depth, kind):
        known, steps = list(known), []
        for _ in range(self.rng.randint(0, depth + 1)):
            choice = self.rng.choice([*self.KINDS, "write", "write", "chain", "shared"])
            if choice == "write":
                steps.append(RefWrite(self.value(known, depth - 1, "cell"), self.value(known, depth - 1, "int")))
            elif choice == "chain":
                slot, old, x = Var("slot"), Var("old"), number()
                steps += [(slot, self.value(known, 0, "slot")), (old, RefRead(slot))]
                steps.append(RefWrite(slot, Function([x], old(x + self.value(known, 0, "int")))))
            elif choice == "shared":
                known.append(("int", self.value(known, 0, "int") * self.value(known, 0, "int")))
            else:
                steps.append((variable := Var(choice), self.value(known, depth - 1, choice)))
                known.append((choice, variable))
        cells = [RefRead(variable) for found, variable in known if found == "cell" and self.rng.random() < 0.5]
        result = self.value(known, depth - 1, kind)
        return lets(*steps, sum(cells, result) if kind == "int" else result)

    def value(self, known, depth, kind):
        rng = self.rng

        def part(kind="int"):
            return self.value(known, depth - 1, kind)

        candidates = [value for found, value in known if found == kind]
        if candidates and rng.random() < (0.85 if depth <= 0 or kind != "int" else 0.1):
            return rng.choice(candidates)
        if depth > 0 and rng.random() < 0.2:
            return If(part() < part(), self.block(known, depth - 1, kind), self.block(known, depth - 1, kind))
        if kind == "int" and depth <= 0:
            return const(rng.randint(-3, 3))
        makers = {
            "cell": [lambda: RefCreate(part())],
            "slot": [lambda: RefCreate(part("function"))],
            "pair": [lambda: Tuple([part(), part()])],
            "stack": [lambda: PUSH(part(), part("stack") if depth > -1 else EMPTY())],
            "function": [lambda: self.function(known, max(depth - 1, 0)), lambda: self.helper or part("function")],
            "int": [
                lambda: part() + part(),
                lambda: part() - relay.abs(part()),
                lambda: RefRead(part("cell")),
                lambda: part("function")(part()),
                lambda: RefRead(part("slot"))(part()),
                lambda: TupleGetItem(part("pair"), rng.randint(0, 1)),
                lambda: self.block(known, depth - 1, "int"),
                lambda: unpack(part("stack"), lambda top, _: top + part(), part()),
                lambda: self.fold(Function([a := number(), b := number()], a - b), part(), part("stack")),
                lambda: self.loop(known, depth - 1),
            ],
        }
        return rng.choice(makers[kind])()

    def loop(self, known, depth):
        loop, n = Var("loop"), number("n")
        step = self.value([*(k for k in known if k[0] != "slot"), ("int", n)], depth, "int")
        start = relay.minimum(self.value(known, 0, "int"), const(2))
        return Let(loop, Function([n], If(n > 0, step + loop(n - 1), const(1)), INT), loop(start))
