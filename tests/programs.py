"""Random well-typed programs that always end. `draw(seed)` gives a module and the inputs of its `main`.

Branches depend only on integers, so that rounding cannot send two executors different ways.
"""

from dataclasses import dataclass

import numpy as np

from baton import ir

VECTOR, INTEGER, FLAG = ir.TensorType((3,)), ir.TensorType((), "int32"), ir.TensorType((), "bool")
STRAIGHT = ("let", "tuple", "closure")  # These alone make programs that reduce to a graph of operators.
EVERYTHING = (*STRAIGHT, "if", "loop", "global", "reference", "data")


@dataclass
class Case:
    module: ir.IRModule
    inputs: dict[str, np.ndarray]


def draw(seed, features=EVERYTHING, depth=4):
    """`main` takes two vectors and an integer, and gives a tuple of tensors. No variable is bound twice."""
    rng = np.random.default_rng(seed)
    writer = _Writer(rng, features)
    params = [ir.Var("x", VECTOR), ir.Var("y", VECTOR), ir.Var("n", INTEGER)]
    scope = [(param, param.type_annotation) for param in params]
    writer.module["main"] = ir.Function(params, writer.block(ir.TupleType([VECTOR, INTEGER]), scope, depth))
    x, y = rng.standard_normal((2, 3)).astype("float32")
    return Case(writer.module, {"x": x, "y": y, "n": np.array(rng.integers(-3, 4), "int32")})


def _op(name, *args):
    return ir.Op.get(name).build(*args)


class _Writer:
    """A scope lists what may be used again, with its type: variables, and calls of operators on them."""

    def __init__(self, rng, features):
        self._rng, self._features, self._count = rng, features, 0
        self.module, self._chain, item = ir.IRModule(), ir.GlobalTypeVar("Chain"), ir.TypeVar("A")
        self._link = ir.Constructor("Link", [item, self._chain(item)], self._chain)
        self._end = ir.Constructor("End", [], self._chain)
        if "data" in features:
            self.module[self._chain] = ir.TypeData(self._chain, [item], [self._link, self._end])

    def _pick(self, options):
        return options[self._rng.integers(len(options))]

    def _allowed(self, choices):
        return [choice for feature, choice in choices if feature is None or feature in self._features]

    def _variable(self, type_):
        self._count += 1
        return ir.Var(f"v{self._count}", type_)

    def _type(self, depth=2):
        compound = [
            ("tuple", lambda: ir.TupleType([self._type(depth - 1) for _ in range(self._rng.integers(1, 3))])),
            ("reference", lambda: ir.RefType(self._pick([VECTOR, INTEGER]))),
            ("data", lambda: self._chain(self._type(depth - 1))),
            ("closure", lambda: ir.FuncType([self._type(0)], self._type(depth - 1))),
        ]
        if "reference" not in self._features and depth < 2:  # A graph keeps no function in a tuple.
            compound.pop()
        return self._pick([lambda: VECTOR, lambda: INTEGER, *self._allowed(compound if depth else [])])()

    def block(self, type_, scope, depth):
        """A few lets and writes, and then a value."""
        bindings = []
        for _ in range(depth if "let" in self._features else 0):
            cells = [(cell, t) for cell, t in scope if isinstance(t, ir.RefType)]
            if cells and self._rng.random() < 0.5:
                cell, t = self._pick(cells)
                bound, value = ir.TupleType([]), ir.RefWrite(cell, self.value(t.value, scope, depth - 1))
            else:
                value = self.value(bound := self._type(), scope, depth - 1)
            bindings.append((variable := self._variable(bound), value))
            scope = [*scope, (variable, bound)]
            if bound == VECTOR:
                scope.append((_op("tanh", variable), VECTOR))
        body = self.value(type_, scope, depth)
        for variable, value in reversed(bindings):
            body = ir.Let(variable, value, body)
        return body

    def value(self, type_, scope, depth):
        ready = [expr for expr, t in scope if t == type_]
        if depth <= 0:
            return self._pick(ready[-4:]) if ready and self._rng.random() < 0.9 else self._made(type_, scope, depth)
        if (uses := list(self._uses(type_, scope, depth - 1))) and self._rng.random() < 0.4:
            return self._pick(uses)()
        ways = [(None, self._made), (None, self._made), ("let", self.block), ("closure", self._applied)]
        ways += [("if", self._if), ("loop", self._loop), ("global", self._global), ("data", self._match)]
        return self._pick(self._allowed(ways))(type_, scope, depth - 1)

    def _uses(self, type_, scope, depth):
        """The ways to get a value out of something in scope."""
        for expr, t in scope:
            if t == ir.RefType(type_):
                yield lambda expr=expr: ir.RefRead(expr)
            elif isinstance(t, ir.FuncType) and t.ret_type == type_:
                yield lambda expr=expr, t=t: expr(self.value(t.arg_types[0], scope, depth))
            elif isinstance(t, ir.TupleType) and type_ in t.fields:
                yield lambda expr=expr, t=t: ir.TupleGetItem(expr, t.fields.index(type_))
            elif t == self._chain(type_):
                yield lambda expr=expr: self._match(type_, scope, depth, expr, type_)

    def _made(self, type_, scope, depth):
        def part(t):
            return self.value(t, scope, depth - 1)

        match type_:
            case ir.TupleType():
                return ir.Tuple(map(part, type_.fields))
            case ir.RefType():
                return ir.RefCreate(part(type_.value))
            case ir.FuncType():
                param = self._variable(type_.arg_types[0])
                return ir.Function([param], self.value(type_.ret_type, [*scope, (param, *type_.arg_types)], depth))
            case ir.TypeCall() if depth < 0 or self._rng.random() < 0.2:
                return ir.Call(self._end, [], type_args=type_.args)
            case ir.TypeCall():
                return self._link(part(*type_.args), part(type_))
        if type_ == FLAG:
            return _op("less", part(INTEGER), part(INTEGER))
        if depth < 0:
            return ir.const(self._rng.integers(-2, 3, type_.shape), type_.dtype)
        if type_ == INTEGER:
            return _op(self._pick(["add", "subtract"]), part(type_), part(type_))
        return _op("add", _op("tanh", part(type_)), part(type_))

    def _applied(self, type_, scope, depth):
        argument = self._type(0)
        return self.value(ir.FuncType([argument], type_), scope, depth)(self.value(argument, scope, depth))

    def _if(self, type_, scope, depth):
        return ir.If(self.value(FLAG, scope, depth), self.block(type_, scope, depth), self.value(type_, scope, depth))

    def _countdown(self, name, type_, scope, depth):
        """A function that calls itself `count` times, as a tail call or not."""
        count, state = self._variable(INTEGER), self._variable(type_)
        scope = [*scope, (count, INTEGER), (state, type_)]
        again = name(count - 1, self.value(type_, scope, depth))
        if self._rng.random() < 0.5:
            result = self._variable(type_)
            again = ir.Let(result, again, self.value(type_, [*scope, (result, type_)], depth))
        return ir.Function([count, state], ir.If(count > 0, again, state), type_)

    def _loop(self, type_, scope, depth):
        name = self._variable(ir.FuncType([INTEGER, type_], type_))
        start = name(ir.const(2), self.value(type_, scope, depth))
        return ir.Let(name, self._countdown(name, type_, scope, depth), start)

    def _global(self, type_, scope, depth):
        self._count += 1
        name = ir.GlobalVar(f"g{self._count}")
        self.module[name] = self._countdown(name, type_, [], depth)
        return name(ir.const(2), self.value(type_, scope, depth))

    def _match(self, type_, scope, depth, data=None, item=None):
        item = item or self._type(0)
        data = data or self.value(self._chain(item), scope, depth)
        first, second, rest = self._variable(item), self._variable(item), self._variable(self._chain(item))

        def link(*patterns):
            return ir.PatternConstructor(self._link, patterns)

        clauses = [
            (link(ir.PatternWildcard(), link(ir.PatternVar(second), ir.PatternVar(rest))), [second, rest]),
            (link(ir.PatternVar(first), ir.PatternWildcard()), [first]),
            (ir.PatternWildcard(), []),
        ]
        return ir.Match(
            data,
            [
                ir.Clause(pattern, self.value(type_, [*scope, *((v, v.type_annotation) for v in bound)], depth))
                for pattern, bound in clauses
            ],
        )
