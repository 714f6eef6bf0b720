"""A fused group as a kernel. What the cache remembers of one spares the lowering too, not just LLVM's work."""

from __future__ import annotations

import inspect
import json
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path

from baton import ir
from baton.base import dims
from baton.base.cache import SOURCE, source_digest
from baton.base.dims import Size, Symbol
from baton.base.target import Target
from baton.compiler.codegen.llvm.emit import emit
from baton.compiler.native import cache
from baton.compiler.native.assembler import Assembler
from baton.compiler.native.lower import lower, open_sizes, structure


@dataclass(frozen=True)
class Kernel:
    key: str  # Names its machine code, in the cache and as a symbol.
    code: bytes | str  # The machine code if it is at hand, and otherwise the LLVM IR to make it from.
    faults: tuple[str, ...]
    sizes: tuple[Symbol, ...]
    scratch: tuple[Size, ...]  # The bytes of each buffer that the caller lends it.
    thread_bytes: Size

    @property
    def name(self) -> str:
        return f"kernel_{self.key}"


class Kernels:
    """Makes one kernel for all the groups that compute the same thing, whatever their sizes are called."""

    def __init__(self, target: Target, assembler: Assembler | None = None) -> None:
        self._target, self._assembler = target, assembler
        self._context = repr((source_digest(), type(target), target))
        self.distinct: dict[Hashable, Kernel] = {}

    def __getitem__(self, group: ir.Function) -> Kernel:
        sizes = open_sizes(group)
        recipe = cache.key(self._context + repr(_plain(structure(group), sizes)))
        if (recipe, sizes) not in self.distinct:
            storable = all(_is_covered(node) for node in ir.post_order(group))
            kernel = self._recall(recipe, sizes) if storable else None
            if kernel is None:
                kernel = _make(group, self._target)
                if storable:
                    _remember(recipe, kernel)
            self.distinct[recipe, sizes] = kernel
            if self._assembler:
                self._assembler.start(kernel.key, kernel.code)
        return self.distinct[recipe, sizes]

    def _recall(self, recipe: str, sizes: tuple[Symbol, ...]) -> Kernel | None:
        if (entry := cache.read(recipe)) is None:
            return None
        key, faults, names, needs = json.loads(entry)
        if (code := (self._assembler.source if self._assembler else cache.read)(key)) is None:
            return None
        thread_bytes, *scratch = (dims.from_json(need, lambda name: sizes[names.index(name)]) for need in needs)
        return Kernel(key, code, tuple(faults), sizes, tuple(scratch), thread_bytes)


def _plain(value: object, sizes: tuple[Symbol, ...]) -> object:
    """`value` in a form whose text cannot be mistaken, with each of the `sizes` as its place among them."""
    match value:
        case dims.Dim():
            return [dims.to_json(value, lambda symbol: repr(sizes.index(symbol) if symbol in sizes else symbol.key))]
        case ir.TensorType() | ir.TupleType() | ir.Attrs():
            return type(value), _plain(tuple(vars(value).values()), sizes)
        case tuple():
            return tuple([_plain(item, sizes) for item in value])
    return value


def _is_covered(node: ir.Expr) -> bool:
    """Whether the digest covers the source of its operator, which it does not for a user's own."""
    if not isinstance(node, ir.Call):
        return True
    source = getattr(inspect.getmodule(type(node.attrs)), "__file__", "")
    return bool(node.attrs.is_built_in) and Path(source).is_relative_to(SOURCE)


def _make(group: ir.Function, target: Target) -> Kernel:
    function = lower(group, target)
    source = emit(function, target)
    key, scratch = cache.key(source.text), tuple(buffer.bytes for buffer in function.scratch)
    return Kernel(key, source.named(f"kernel_{key}"), source.faults, function.sizes, scratch, function.thread_bytes)


def _remember(recipe: str, kernel: Kernel) -> None:
    names, needs = [size.name for size in kernel.sizes], list(map(dims.to_json, (kernel.thread_bytes, *kernel.scratch)))
    cache.write(recipe, json.dumps([kernel.key, kernel.faults, names, needs]).encode())
