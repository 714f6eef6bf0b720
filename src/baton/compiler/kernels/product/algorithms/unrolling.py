"""How much to write out, where each instruction counts and so does each byte of flash."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from baton.base.dims import Size
from baton.ir import loops
from baton.ir.te.kernel import KernelBuilder
from baton.ir.te.rewriting import walk

_SHORT_EPILOGUE = 12  # Operations other than casts: a bias, a requantization and a clip.


def unrolled(k: KernelBuilder, count: int, most: int) -> Iterator[Size]:
    """`range(count)`, with up to `most` copies of the body: if it can be, a number that leaves no remainder."""
    even = (n for n in range(most, most // 2, -1) if count % n == 0)
    copies = max(count if count <= most else next(even, most // 2), 1)
    for i in k.loop(count // copies):
        yield from (i * copies + copy for copy in range(copies))
    yield from range(count - count % copies, count)


class Epilogue(NamedTuple):
    is_short: bool  # Whether it is worth a copy for each register.
    may_repeat: bool  # Whether doing it twice does no harm: it reads nothing that it writes.

    @staticmethod
    def of(k: KernelBuilder, finish: Callable[[loops.Expr], None]) -> "Epilogue":
        with k.trial() as block:
            finish(loops.Var("int32", 1))
        nodes = list(walk(*(each.value for each in block if isinstance(each, loops.Assign | loops.Store))))
        types = [node.dtype for node in nodes if isinstance(node, loops.Apply) and node.operation != "cast"]
        written = {each.buffer for each in block if isinstance(each, loops.Store)}
        return Epilogue(
            len(types) <= _SHORT_EPILOGUE and {*types} <= {"int8", "uint8", "int32"},
            not any(isinstance(node, loops.Load) and node.buffer in written for node in nodes),
        )
