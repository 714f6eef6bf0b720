"""Einstein summation, as a sequence of matrix products."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import combinations

from baton.base import dims
from baton.base.dims import Size, broadcast_shapes
from baton.base.errors import OpError
from baton.ir import Expr, Fusion, TensorType, TupleType, operator
from baton.ops.base import NUMBERS, Operator, common_dtype, fields_of, tensor_types
from baton.ops.creation import Iota, size_value
from baton.ops.indexing import Take
from baton.ops.matmul import matmul
from baton.ops.reduction import Sum
from baton.ops.shape import BroadcastTo, reshape, transpose

_Labels = tuple[str, ...]  # Letters; the axes that `...` stands for are numbered from the last: "0", "1", ...
_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")
_TYPICAL_SIZE = 64  # Of a symbolic axis, in choosing what to multiply first.


@dataclass(frozen=True)
class _Operand:
    value: Expr
    labels: _Labels

    def sizes(self, labels: Sequence[str]) -> list[Size]:
        return [self.value.tensor_type.shape[self.labels.index(label)] for label in labels]

    def grouped(self, *groups: Sequence[str]) -> Expr:
        """With one axis for each group of labels."""
        ordered = transpose(self.value, [self.labels.index(label) for group in groups for label in group])
        return reshape(ordered, [dims.product(self.sizes(group)) for group in groups])

    def summed(self, kept: Collection[str]) -> "_Operand":
        axes = tuple(axis for axis, label in enumerate(self.labels) if label not in kept)
        return _Operand(Sum(axes)(self.value), tuple(x for x in self.labels if x in kept)) if axes else self


@operator("einsum", Fusion.INJECTIVE)
class Einsum(Operator):
    """As in NumPy: `equation` names the axes of each tensor, and those that the result lacks are summed over."""

    equation: str

    def _parse(self, types: Sequence[TensorType]) -> tuple[list[_Labels], _Labels]:
        left, arrow, right = self.equation.replace(" ", "").partition("->")
        if len(terms := left.split(",")) != len(types):
            raise OpError(f"{self.equation!r} describes {len(terms)} tensors, and data holds {len(types)}")
        inputs = [_labels(term, type_.rank) for term, type_ in zip(terms, types, strict=True)]
        counts = Counter(label for labels in inputs for label in labels)
        unnamed = sum(map(str.isdigit, counts))
        if not arrow:
            right = "..." + "".join(sorted(label for label, count in counts.items() if count == 1 and label.isalpha()))
        if unnamed and "..." not in right:
            raise OpError(f"the result in {self.equation!r} needs a '...' for the axes that have no letter")
        output = _labels(right, len(right.replace("...", "")) + unnamed)
        if len(set(output)) < len(output) or not counts.keys() >= set(output):
            raise OpError(f"each letter of the result in {self.equation!r} must come from an input, and only once")
        return inputs, output

    def infer(self, data: TupleType) -> TensorType:
        types = tensor_types(data)
        inputs, output = self._parse(types)
        sizes = _sizes(inputs, types)
        return TensorType([sizes[label] for label in output], common_dtype(*types, accepted=NUMBERS))

    def expand(self, data: Expr) -> Expr:
        types = [value.tensor_type for value in fields_of(data)]
        inputs, output = self._parse(types)
        sizes = _sizes(inputs, types)
        operands = [_prepared(*pair, sizes) for pair in zip(fields_of(data), inputs, strict=True)]
        while len(operands) > 1:
            a, b = min(combinations(operands, 2), key=lambda pair: _work(pair, sizes))
            operands = [operand for operand in operands if operand is not a and operand is not b]
            operands.append(_product(a, b, set(output).union(*(operand.labels for operand in operands))))
        return operands[0].summed(output).grouped(*([label] for label in output))


def _labels(term: str, rank: int) -> _Labels:
    if not (parts := _TERM.fullmatch(term)):
        raise OpError(f"{term!r} is not letters with at most one '...' among them")
    before, dots, after = parts.groups()
    if (unnamed := rank - len(before + after)) < 0 or (unnamed and not dots):
        raise OpError(f"{term!r} does not describe a tensor of rank {rank}")
    return (*before, *map(str, reversed(range(unnamed))), *after)


def _sizes(inputs: Sequence[_Labels], types: Sequence[TensorType]) -> dict[str, Size]:
    sizes: dict[str, Size] = {}
    for labels, type_ in zip(inputs, types, strict=True):
        for label, size in zip(labels, type_.shape, strict=True):
            if not dims.same(size, first := type_.shape[labels.index(label)]):
                raise OpError(f"one tensor has the sizes {first} and {size} for {label!r}, so it has no such diagonal")
            try:
                [sizes[label]] = broadcast_shapes([sizes.get(label, 1)], [size])
            except OpError:
                name = repr(label) if label.isalpha() else "an axis of '...'"
                raise OpError(f"{name} has size {sizes[label]} in one tensor and {size} in another") from None
    return sizes


def _prepared(value: Expr, labels: _Labels, sizes: dict[str, Size]) -> _Operand:
    """With each label once, on an axis of its full size."""
    value = BroadcastTo(tuple(sizes[label] for label in labels))(value)
    while twice := next((label for label in labels if labels.count(label) > 1), None):
        first = labels.index(twice)
        pair = first, labels.index(twice, first + 1)
        others, size = [axis for axis in range(len(labels)) if axis not in pair], sizes[twice]
        flat = reshape(transpose(value, (*others, *pair)), [*(sizes[labels[axis]] for axis in others), size * size])
        value = Take(-1, mode="fast")(flat, Iota(size)() * size_value(size + 1))
        labels = (*(labels[axis] for axis in others), twice)
    return _Operand(value, labels)


def _work(operands: Sequence[_Operand], sizes: dict[str, Size]) -> int:
    involved = [sizes[label] for label in {label for operand in operands for label in operand.labels}]
    return math.prod(size if isinstance(size, int) else _TYPICAL_SIZE for size in involved)


def _product(a: _Operand, b: _Operand, kept: set[str]) -> _Operand:
    a, b = a.summed(kept.union(b.labels)), b.summed(kept.union(a.labels))
    batch = [label for label in a.labels if label in b.labels and label in kept]
    depth = [label for label in a.labels if label not in kept]
    rows, columns = ([label for label in x.labels if label not in (*batch, *depth)] for x in (a, b))
    left, right = a.grouped(batch, rows, depth), b.grouped(batch, depth, columns)
    product = matmul(left, right) if depth else left * right
    return _Operand(reshape(product, a.sizes(batch + rows) + b.sizes(columns)), (*batch, *rows, *columns))
