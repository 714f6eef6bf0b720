"""C for the statements of a kernel whose sizes are all fixed."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from baton.base import dims, dtypes
from baton.base.target import Target
from baton.compiler.codegen.c import arithmetic, blocks, dsp, helium
from baton.compiler.codegen.c.blocks import Line, Nest
from baton.compiler.codegen.c.lanes import scalarize
from baton.compiler.codegen.c.sizes import index_type
from baton.compiler.codegen.c.support import KERNEL, Support
from baton.compiler.codegen.c.text import Operand, element_type, value_type, words
from baton.compiler.codegen.c.values import CULPRIT, Values
from baton.ir import loops
from baton.ir.loops import Block, Buffer, Stmt

LARGEST_LOCAL = 64  # Bytes of an array on the stack. The caller lends the memory of a larger one.
_OF_REGISTER_TILES = {"dot_halves", "fma_bb", "dot_bytes", "mul_i32x4"}


@dataclass(frozen=True)
class Source:
    """A function that takes the `used` buffers. One with `faults` also takes a place for the value at fault."""

    parameters: tuple[str, ...]
    lines: tuple[str, ...]
    used: tuple[int, ...]  # Positions among the kernel's buffers, followed by `scratch`.
    scratch: tuple[Buffer, ...]
    stack_bytes: int  # Of its local arrays.
    faults: tuple[str, ...]  # The status `n` means `faults[n - 1]`.
    attributes: tuple[str, ...] = ()

    def named(self, name: str) -> str:
        start = " ".join([KERNEL, *self.attributes, "int32_t" if self.faults else "void", name])
        return "\n".join([blocks.signature(start, list(self.parameters) or ["void"], " {"), *self.lines, "}"])


def emit(function: loops.Function, names: Sequence[str], support: Support, target: Target) -> Source:
    """`names` are those of the function's buffers."""
    body = (helium.legalize if "mve" in target.features else scalarize)(function.body)
    statements = list(_all_statements(body))
    allocations = [each for each in statements if isinstance(each, loops.Allocate)]
    scratch = (*function.scratch, *(each.buffer for each in allocations if not _is_local(each)))
    stack_bytes = dims.evaluate(sum(each.buffer.bytes for each in allocations if _is_local(each)), {})
    buffers = dict(zip(function.buffers, names, strict=True))
    buffers |= {buffer: f"scratch{number}" for number, buffer in enumerate(scratch)}
    writer = _Writer(support, statements, buffers)
    writer.block(body)
    lines = blocks.render(blocks.tidied([*writer.body, *[Line("return 0;")] * bool(writer.values.faults)]))

    mentioned = set(words("\n".join(lines)))
    written = {each.buffer for each in statements if isinstance(each, loops.Store)}
    parameters = {
        position: f"{'const ' * (buffer not in written)}{support.pointee(buffer.dtype)} *restrict {name}"
        for position, (buffer, name) in enumerate(buffers.items())
        if name in mentioned
    }
    faults = tuple(writer.values.faults)
    declared = (*parameters.values(), *[f"int64_t *{CULPRIT}"] * bool(faults))
    attributes = (dsp.in_order(support),) if mentioned & _OF_REGISTER_TILES else ()
    return Source(declared, tuple(lines), tuple(parameters), scratch, stack_bytes, faults, attributes)


def _is_local(allocation: loops.Allocate) -> bool:
    return allocation.scope == "stack" and dims.nonnegative(LARGEST_LOCAL - allocation.buffer.bytes)


def _all_statements(block: Block) -> Iterator[Stmt]:
    for statement in block:
        yield statement
        match statement:
            case loops.For() | loops.While():
                yield from _all_statements(statement.body)
            case loops.If():
                yield from _all_statements([*statement.then, *statement.otherwise])


class _Writer:
    def __init__(self, support: Support, statements: Sequence[Stmt], buffers: dict[Buffer, str]) -> None:
        self.body: blocks.Block = []
        self.values = Values(support, self.body)
        self.values.buffers.update(buffers)
        self._sizes = self.values.sizes
        self._assignments = Counter(each.variable for each in statements if isinstance(each, loops.Assign))
        self._locals: set[Buffer] = set()
        self._depth = 0

    def block(self, block: Block) -> None:
        for statement in block:
            self._statement(statement)

    def _inner(self, block: Block) -> blocks.Block:
        lines: blocks.Block = []
        with self._sizes.scope(lines):
            self.block(block)
        return lines

    def _statement(self, statement: Stmt) -> None:
        values, lines = self.values, self._sizes.lines
        match statement:
            case loops.Store(buffer=buffer):
                lines.append(Line(values.store(statement), values.buffers[buffer] if buffer in self._locals else None))
            case loops.Assign():
                self._assign(statement.variable, values.evaluate(statement.value))
            case loops.Let():
                self._sizes.bind(statement.symbol, values.evaluate(statement.value))
            case loops.Allocate(buffer=buffer) if _is_local(statement):
                self._locals.add(buffer)
                values.buffers[buffer] = name = self._sizes.fresh("local")
                lines.append(
                    Line(f"{element_type(buffer.dtype)} {name}[{dims.maximum(buffer.size, 1)}] = {{0}};", name)
                )
            case loops.Allocate() | loops.Prefetch():
                pass
            case loops.For():
                self._for(statement)
            case loops.While():
                self._while(statement)
            case loops.If():
                self._if(statement)
            case _:
                raise TypeError(f"{type(statement).__name__} is not part of a kernel")

    def _assign(self, variable: loops.Var, value: Operand) -> None:
        variables = self.values.variables
        if variable not in variables:
            settled = self._assignments[variable] == 1 and variable.dtype not in dtypes.FLOATS
            bounds = value.known_bounds if settled else None
            dtype = value.dtype if variable.lanes > 1 else variable.dtype
            variables[variable] = Operand(self._sizes.fresh("v"), dtype, known_bounds=bounds)
        if (name := variables[variable].text) != value.text:
            self._sizes.lines.append(Line(f"{name} = {value};", name, value_type(variables[variable].dtype)))

    def _for(self, loop: loops.For) -> None:
        extent, name = self._sizes[loop.extent], f"i{self._depth}"
        lines: blocks.Block = []
        self._depth += 1
        with self._sizes.scope(lines):
            self._sizes.count(loop.counter, name, extent)
            self.block(loop.body)
        self._depth -= 1
        self._sizes.lines.append(
            Nest(f"for ({index_type(extent.bounds)} {name} = 0; {name} < {extent}; {name}++)", lines)
        )

    def _while(self, loop: loops.While) -> None:
        test: blocks.Block = []
        with self._sizes.scope(test):
            condition = self.values.evaluate(loop.condition)
        body = self._inner(loop.body)
        if test:
            leave = Nest(f"if ({arithmetic.negation(condition)})", [Line("break;")])
            self._sizes.lines.append(Nest("for (;;)", [*test, leave, *body]))
        else:
            self._sizes.lines.append(Nest(f"while ({condition})", body))

    def _if(self, choice: loops.If) -> None:
        condition = self.values.evaluate(choice.condition)
        arms = self._inner(choice.then), self._inner(choice.otherwise)
        self._sizes.lines.append(Nest(f"if ({condition})", *arms))
