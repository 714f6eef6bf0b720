"""LLVM IR for statements and functions, in the calling convention of `runtime.abi`."""

from collections.abc import Sequence
from dataclasses import dataclass

from baton.base.dims import Symbol
from baton.base.dtypes import memory_dtype
from baton.base.target import Target, without_dot_products
from baton.compiler.codegen.llvm.text import Module, Operand, Writer, i64, register_type
from baton.compiler.codegen.llvm.values import CONTEXT, Values
from baton.ir import loops
from baton.ir.loops import Block, Buffer, Stmt
from baton.runtime.abi import Context

_PLACEHOLDER = "unnamed"  # The function's name in the text, so that equal functions have equal texts.
_WORDS, _TASK, _THREAD_MEMORY = Operand("ptr", "%words"), Operand("i64", "%task"), Operand("ptr", "%thread")


@dataclass(frozen=True)
class Source:
    text: str
    faults: tuple[str, ...]

    def named(self, name: str) -> str:
        return self.text.replace(f"@{_PLACEHOLDER}", f"@{name}")


def emit(function: loops.Function, target: Target) -> Source:
    module = Module((*target.features, *["sse2"] * (target.arch == "x86_64")))
    _define(module, _PLACEHOLDER, function.buffers + function.scratch, function.sizes, function.body)
    features = ",".join(f"+{name}" for name in (target if module.has_dots else without_dot_products(target)).features)
    attributes = (
        f'attributes #0 = {{ nounwind "no-builtins" "tune-cpu"="{target.cpu}" "target-features"="{features}" '
        f'"prefer-vector-width"="{8 * target.vector_bytes}" }}'
    )
    parts = [f'target triple = "{target.triple}"', *module.definitions, *module.declarations.values(), attributes]
    return Source("\n\n".join(parts), tuple(module.faults))


def _define(
    module: Module,
    name: str,
    buffers: Sequence[Buffer],
    symbols: Sequence[Symbol],
    body: Block,
    counter: Symbol | None = None,
) -> None:
    """Define `name`, which unpacks its words and calls the body: only arguments can be declared not to overlap."""
    task = [_TASK, _THREAD_MEMORY] if counter else []
    pointers = [Operand("ptr", f"%buffer{i}") for i in range(len(buffers))]
    sizes = [Operand("i64", f"%size{i}") for i in range(len(symbols))]

    inner = _Body(module, name)
    inner.values.buffers.update(zip(buffers, pointers, strict=True))
    inner.values.symbols.update(zip(symbols, sizes, strict=True))
    if counter:
        inner.values.symbols[counter] = _TASK
    inner.block(body)
    inner.w.do("ret i32 0")
    parameters = (f"ptr noalias {p.name}" if p.type == "ptr" else str(p) for p in [CONTEXT, *pointers, *sizes, *task])
    inner.w.finish(f"internal i32 @{name}.body({', '.join(parameters)}) noinline")

    outer = Writer(module)
    args = [CONTEXT, *(outer.word(_WORDS, i, p.type) for i, p in enumerate(pointers + sizes)), *task]
    status = outer.get("i32", f"call i32 @{name}.body({', '.join(map(str, args))})")
    outer.do(f"ret {status}")
    outer.finish(f"{'internal ' if counter else ''}i32 @{name}({', '.join(map(str, [CONTEXT, _WORDS, *task]))})")


class _Body:
    def __init__(self, module: Module, name: str) -> None:
        self.name, self.w = name, Writer(module)
        self.values = Values(self.w)
        self._word_slots: dict[int, Operand] = {}

    def block(self, block: Block) -> None:
        with self.values.scope():
            for statement in block:
                self.values.forget()
                self._statement(statement)

    def _statement(self, statement: Stmt) -> None:
        w, values = self.w, self.values
        match statement:
            case loops.Store():
                values.store(statement)
            case loops.Scatter():
                values.scatter(statement)
            case loops.Assign():
                values.assign(statement.variable, statement.value)
            case loops.Let():
                values.symbols[statement.symbol] = values.value(statement.value)
            case loops.Prefetch():
                read, locality, data = (Operand("i32", flag) for flag in ("031" if statement.near else "021"))
                address = values.address(statement.buffer, statement.offset)
                w.call("void", "llvm.prefetch.p0", address, read, locality, data)
            case loops.Allocate(buffer=buffer, scope="stack"):
                values.buffers[buffer] = w.slot(f"[{buffer.size} x {register_type(memory_dtype(buffer.dtype))}]", 64)
            case loops.Allocate(buffer=buffer):
                values.buffers[buffer] = w.offset(_THREAD_MEMORY, "i8", values.size(statement.offset))
            case loops.For(parallel=True):
                self._launch(statement)
            case loops.For():
                self._for(statement)
            case loops.While():
                self._while(statement)
            case loops.If():
                self._if(statement)
            case loops.Interleaved():
                w.interleave(map(self.block, statement.blocks))
            case loops.Invoke():
                self._invoke(statement)
            case _:
                raise TypeError(f"{type(statement).__name__} is not part of the loop language")

    def _for(self, loop: loops.For) -> None:
        w, extent = self.w, self.values.size(loop.extent)
        preheader, body, latch, done = map(w.fresh, ("preheader", "loop", "latch", "done"))
        w.fork(w.get("i1", f"icmp sgt {extent}, 0"), preheader, done)
        w.begin(preheader)
        with self.values.loop():
            w.jump(body)
            w.begin(body)
            counter = w.get("i64", f"phi i64 [0, %{preheader}], [%{body}.next, %{latch}]")
            self.values.symbols[loop.counter] = counter
            self.block(loop.body)
        w.jump(latch)
        w.begin(latch)
        w.do(f"%{body}.next = add nuw nsw {counter}, 1")
        w.fork(w.get("i1", f"icmp ne i64 %{body}.next, {extent.name}"), body, done)
        w.begin(done)

    def _while(self, loop: loops.While) -> None:
        w = self.w
        test, body, done = w.fresh("while"), w.fresh("do"), w.fresh("done")
        w.jump(test)
        w.begin(test)
        w.fork(self.values.value(loop.condition), body, done)
        w.begin(body)
        self.block(loop.body)
        w.jump(test)
        w.begin(done)

    def _if(self, choice: loops.If) -> None:
        w = self.w
        then, otherwise, join = w.fresh("then"), w.fresh("else"), w.fresh("join")
        w.fork(self.values.value(choice.condition), then, otherwise)
        for label, block in ((then, choice.then), (otherwise, choice.otherwise)):
            w.begin(label)
            self.block(block)
            w.jump(join)
        w.begin(join)

    def _pack(self, operands: Sequence[Operand]) -> Operand:
        if len(operands) not in self._word_slots:
            self._word_slots[len(operands)] = self.w.slot(f"[{len(operands)} x i64]")
        words = self._word_slots[len(operands)]
        for index, operand in enumerate(operands):
            self.w.set_word(words, index, operand)
        return words

    def _launch(self, loop: loops.For) -> None:
        w, values = self.w, self.values
        task = f"{self.name}.{w.fresh('task')}"
        _define(w.module, task, list(values.buffers), list(values.symbols), loop.body, loop.counter)
        words = self._pack([*values.buffers.values(), *values.symbols.values()])
        launch = w.word(CONTEXT, Context.LAUNCH, "ptr")
        status = w.get("i32", f"call i32 {launch.name}({CONTEXT}, ptr @{task}, {words}, {values.size(loop.extent)})")
        with w.leaving_unless(w.get("i1", f"icmp eq {status}, 0")):
            w.do(f"ret {status}")

    def _invoke(self, call: loops.Invoke) -> None:
        w, values = self.w, self.values
        pointers = [w.offset(values.buffers[buffer], "i8", values.size(offset)) for buffer, offset in call.buffers]
        status = w.call("i32", call.kernel, CONTEXT, self._pack([*pointers, *map(values.size, call.sizes)]))
        with w.leaving_unless(w.get("i1", f"icmp eq {status}, 0")):
            w.set_word(CONTEXT, Context.FAULT_STEP, i64(call.step))
            w.do(f"ret {status}")
