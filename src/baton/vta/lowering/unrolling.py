"""Running the outer loops of a kernel, and interleaving its virtual threads."""

from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest
from typing import Any, NamedTuple

from baton.te import tir
from baton.vta.environment import GEMM, RESET, SKIP, Environment
from baton.vta.errors import LoweringError
from baton.vta.instructions import Alu, Encoding, Gemm, Memory, Queue
from baton.vta.lowering.arithmetic import chain_of, overwritten
from baton.vta.lowering.expansion import Move, Register, copied
from baton.vta.lowering.micro_ops import Sweep
from baton.vta.lowering.nests import Access, Nest, Values, extent_of, pragma_of
from baton.vta.lowering.storage import PendingInstruction, Storage, lanes_of, memory_of
from baton.vta.lowering.transfers import Copy


class _WithScratch(NamedTuple):
    """Sweeps that borrow room among the accumulators."""

    scratch: tir.Buffer
    sweeps: list[Sweep]

    def steps(self, values: Values, storage: Storage) -> list[PendingInstruction]:
        with storage.holding(self.scratch):
            return [step for sweep in self.sweeps for step in sweep.steps(values, storage)]


Part = Copy | Sweep | _WithScratch


class Unroller:
    def __init__(self, function: tir.PrimFunc, env: Environment, encoding: Encoding) -> None:
        self._env, self._encoding = env, encoding
        self._shared = overwritten(function, env)
        self._parts: dict[tir.Stmt, list[Part] | None] = {}
        self.storage = Storage(function, env, self._shared)

    def steps(self, statement: tir.Stmt, values: Values, pragma: str) -> list[PendingInstruction]:
        if statement not in self._parts:
            self._parts[statement] = None
            if nest := Nest.at(statement, pragma):
                self._parts[statement] = [part for leaf in nest.leaves for part in self._translated(nest, leaf)]
        if (parts := self._parts[statement]) is not None:
            return [step for part in parts for step in part.steps(values, self.storage)]
        match statement:
            case tir.SeqStmt():
                return [step for each in statement.seq for step in self.steps(each, values, pragma)]
            case tir.AttrStmt():
                return self.steps(statement.body, values, pragma_of(statement, pragma))
            case tir.Allocate():
                with self.storage.holding(statement.buffer):
                    return self.steps(statement.body, values, pragma)
            case tir.IfThenElse():
                taken = statement.then_case if tir.evaluate(statement.condition, values) else statement.else_case
                return [] if taken is None else self.steps(taken, values, pragma)
            case tir.For():
                iterations = [{**values, statement.loop_var: iteration} for iteration in range(extent_of(statement))]
                if statement.kind == tir.ForKind.THREAD_BINDING:
                    return self._interleaved(statement.body, iterations, pragma)
                return [step for iteration in iterations for step in self.steps(statement.body, iteration, pragma)]
        raise LoweringError(f"VTA has no instruction for a {type(statement).__name__}")

    def _interleaved(self, body: tir.Stmt, iterations: Sequence[Values], pragma: str) -> list[PendingInstruction]:
        """Each thread gets buffers of its own, so that one can load while another computes."""
        storage, threads = self.storage, []
        tops, peaks = storage.tops, storage.peaks
        storage.peaks = dict(tops)
        for iteration in iterations:
            storage.tops = dict(storage.peaks)
            threads.append(_rounds(self.steps(body, iteration, pragma)))
        storage.tops, storage.peaks = tops, {memory: max(peaks[memory], storage.peaks[memory]) for memory in peaks}
        return [step for rounds in zip_longest(*threads, fillvalue=()) for step in chain(*rounds)]

    def _translated(self, nest: Nest, leaf: Any) -> list[Part]:
        if isinstance(leaf, tir.Evaluate):
            return list(self._product(nest, leaf.value))
        if nest.pragma.startswith("skip_"):
            return []
        if not nest.pragma:
            raise LoweringError(
                f"{leaf.buffer.name} is left to a CPU; give it the pragma env.dma_copy or env.alu, or tensorize it"
            )
        return [Copy(nest, leaf, self._env)] if nest.pragma == "dma_copy" else self._arithmetic(nest, leaf)

    def _product(self, nest: Nest, call: Any) -> Iterator[Sweep]:
        if not isinstance(call, tir.Call) or call.name not in (GEMM, RESET, SKIP):
            raise LoweringError(f"VTA cannot do {call}; its one intrinsic is env.gemm")
        if call.name == SKIP:
            return
        accesses = []
        for region, memory in zip(call.args[1:], (Memory.ACC, Memory.INP, Memory.WGT), strict=False):
            if region.shape[0] > 1 and region.strides[0] != region.shape[1]:
                raise LoweringError(f"the last two axes of {region.name} must be one block of {list(region.shape)}")
            accesses.append(nest.block(region.base, region.elem_offset, lanes_of(memory, self._env)))
        yield Sweep(Gemm(reset_reg=call.name == RESET), nest, accesses, self._env, self._encoding)

    def _arithmetic(self, nest: Nest, store: tir.BufferStore) -> list[Part]:
        target, lanes = store.buffer, lanes_of(Memory.ACC, self._env)
        nest, (first, moves) = nest.in_blocks(lanes, target.name), chain_of(store, self._env)
        scratch = tir.decl_buffer(target.shape, target.dtype, f"the scratch of {target.name}", scope=target.scope())

        def access(element: Any) -> Access:
            if isinstance(element, Register):
                return access(store)._replace(buffer=target if element == Register.RESULT else scratch)
            if memory_of(element.buffer, self._env) != Memory.ACC:
                raise LoweringError(f"the ALU works on {element.buffer.name}, so that needs the scope env.acc_scope")
            return nest.element(element.buffer, element.indices, lanes)

        def sweep(move: Move) -> Sweep:
            model: Gemm | Alu = Gemm(reset_reg=True)
            accesses = [access(move.destination)]
            if move.operation is not None and isinstance(move.operand, int):
                model = Alu(alu_opcode=move.operation, use_imm=True, imm=move.operand)
            elif move.operation is not None:
                model, accesses = Alu(alu_opcode=move.operation), [*accesses, access(move.operand)]
            return Sweep(model, nest, accesses, self._env, self._encoding)

        is_total = first is not None and first.buffer is target
        if (is_total and len(moves) > 1) or any(getattr(move.operand, "buffer", None) is target for move in moves):
            raise LoweringError(f"the ALU reduces with one operation on elements; compute those of {target.name} first")
        if not is_total and target not in self._shared:
            moves = ([Move(Register.RESULT)] if first is None else copied(first, Register.RESULT)) + moves
        sweeps = list(map(sweep, moves))
        borrows = any(move.destination == Register.SCRATCH for move in moves)
        return [_WithScratch(scratch, sweeps)] if borrows else [*sweeps]


def _rounds(steps: Sequence[PendingInstruction]) -> list[list[PendingInstruction]]:
    """A thread gives way where it would wait for its buffers: before it loads them again, and after it stores."""
    rounds: list[list[PendingInstruction]] = [[]]
    has_loaded, previous = False, Queue.LOAD
    for step in steps:
        queue = step.instruction.queue
        if queue != previous and (previous == Queue.STORE or (queue == Queue.LOAD and has_loaded)):
            rounds.append([])
            has_loaded = False
        rounds[-1].append(step)
        has_loaded, previous = has_loaded or queue == Queue.LOAD, queue
    return rounds
