"""Solving equations between types."""

from collections import defaultdict, deque
from collections.abc import Callable

from baton.base import dims
from baton.base.errors import OpError
from baton.ir.types import FuncType, IncompleteType, TensorType, Type, describe


class Solver:
    """Fills holes, and runs the work that was waiting for each."""

    def __init__(self) -> None:
        self._filled: dict[Type, Type] = {}
        self._waiting: defaultdict[Type, list[Callable[[], object]]] = defaultdict(list)
        self._ready: deque[Callable[[], object]] = deque()

    def head(self, type_: Type) -> Type:
        """`type_` with its outermost hole filled, as far as is known."""
        path = []
        while isinstance(type_, IncompleteType) and type_ in self._filled:
            path.append(type_)
            type_ = self._filled[type_]
        self._filled.update(dict.fromkeys(path, type_))
        return type_

    def resolve(self, type_: Type) -> Type:
        return self.head(type_).map(self.resolve)

    def holes(self, type_: Type) -> list[Type]:
        type_ = self.head(type_)
        return [type_] if isinstance(type_, IncompleteType) else [h for t in type_.children for h in self.holes(t)]

    def after(self, hole: Type, work: Callable[[], object]) -> None:
        self._waiting[hole].append(work)

    def solve(self) -> None:
        while self._ready:
            self._ready.popleft()()

    def unify(self, expected: Type, found: Type, role: str) -> None:
        if not self._unify(expected, found):
            raise OpError(
                f"{role} should be {describe(self.resolve(expected))}, and is {describe(self.resolve(found))}"
            )

    def _unify(self, a: Type, b: Type) -> bool:
        a, b = self.head(a), self.head(b)
        if a is b:
            return True
        if isinstance(b, IncompleteType):
            a, b = b, a
        if isinstance(a, IncompleteType):
            if a in self.holes(b):
                return False  # A type cannot contain itself.
            self._filled[a] = b
            self._ready.extend(self._waiting.pop(a, ()))
            return True
        if isinstance(a, TensorType) and isinstance(b, TensorType):
            return a.dtype == b.dtype and a.rank == b.rank and all(map(dims.same, a.shape, b.shape))
        if isinstance(a, FuncType) and isinstance(b, FuncType) and (a.type_params or b.type_params):
            shared = len(a.type_params) == len(b.type_params)
            a, b = (
                f.instantiate(a.type_params if shared else [IncompleteType() for _ in f.type_params])
                for f in (self._function(a), self._function(b))
            )
        same_kind = type(a) is type(b) and len(a.children) == len(b.children)
        return same_kind and (all(map(self._unify, a.children, b.children)) if a.children else a == b)

    def _function(self, type_: FuncType) -> FuncType:
        resolved = self.resolve(type_)
        assert isinstance(resolved, FuncType)
        return resolved


def join(a: Type, b: Type) -> Type:
    """The type of a value that has one of two compatible types: the sizes on which they differ become unknown."""
    if isinstance(a, TensorType) and isinstance(b, TensorType):
        return TensorType([x if x == y else dims.ANY for x, y in zip(a.shape, b.shape, strict=True)], a.dtype)
    return a.with_children(list(map(join, a.children, b.children))) if len(a.children) == len(b.children) else a
