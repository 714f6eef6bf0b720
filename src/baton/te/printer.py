"""Statements as text that reads like Python."""

from collections.abc import Iterator

from baton.base import dims
from baton.ir import loops
from baton.ir.loops import Expr
from baton.ir.loops.text import to_text
from baton.ir.te import rewriting
from baton.te import statements
from baton.te.buffers import Buffer
from baton.te.statements import ForKind, PrimFunc, Stmt


class _Named(Expr):
    name: str

    def format_with(self, _: object) -> str:
        return self.name


def _type(buffer: Buffer) -> str:
    return f"{buffer.dtype}[{', '.join(map(to_text, buffer.shape))}]"


def function_text(function: PrimFunc) -> str:
    params = (
        f"{p.name}: {_type(p) if isinstance(p, Buffer) else getattr(p, 'dtype', 'int64')}" for p in function.params
    )
    return "\n".join([f"def {function.name}({', '.join(params)}):", *_Printer().block(function.body)])


def statement_text(statement: Stmt) -> str:
    return "\n".join(_Printer().lines(statement))


class _Printer:
    def __init__(self) -> None:
        self._names: dict[Expr, Expr] = {}

    def _text(self, expr: Expr) -> str:
        return to_text(
            rewriting.substitute(expr, {}, change=lambda node: self._names.get(node, node)) if self._names else expr
        )

    def block(self, statement: Stmt) -> Iterator[str]:
        return (f"    {line}" for line in list(self.lines(statement)) or ["pass"])

    def lines(self, each: Stmt) -> Iterator[str]:
        while isinstance(each, statements.Allocate):
            scope = f', "{each.buffer.scope()}"' if each.buffer.scope() != "global" else ""
            yield f"{each.buffer.name} = allocate({_type(each.buffer)}{scope})"
            each = each.body
        match each:
            case statements.SeqStmt():
                for part in each.seq:
                    yield from self.lines(part)
            case statements.For():
                kind = "range" if each.kind == ForKind.SERIAL else each.kind.name.lower()
                thread = f', "{each.thread_binding.thread_tag}"' if each.thread_binding else ""
                yield f"for {each.loop_var} in {kind}({to_text(each.extent)}{thread}):"
                yield from self.block(each.body)
            case statements.While():
                yield f"while {self._text(each.condition)}:"
                yield from self.block(each.body)
            case statements.IfThenElse():
                yield f"if {self._text(each.condition)}:"
                yield from self.block(each.then_case)
                if each.else_case is not None:
                    yield "else:"
                    yield from self.block(each.else_case)
            case statements.AttrStmt():
                yield f"with {each.attr_key}({'' if each.value is None else repr(each.value)}):"
                yield from self.block(each.body)
            case statements.LetStmt():
                name = each.var.name if isinstance(each.var, dims.Symbol) else f"value{len(self._names)}"
                yield f"{name} = {self._text(each.value)}"
                if isinstance(each.var, loops.Var):
                    self._names[each.var] = named = _Named(each.var.dtype, 1)
                    named.name = name
                yield from self.lines(each.body)
            case statements.BufferStore():
                yield f"{self._text(each.buffer(*each.indices))} = {self._text(each.value)}"
            case statements.Evaluate():
                yield self._text(each.value)
            case statements.Builtin():
                yield f"{each.buffer.name} = builtin({', '.join(buffer.name for _, buffer in each.inputs)})"
