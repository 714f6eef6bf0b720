"""A change of a tensor's layout, as the rules of an operator that it passes through see it.

Axes are given as in the old layout. Whatever has no counterpart in the new one raises OpError, and stops the change.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import TypeVar

from baton.base.dims import Shape, Size
from baton.base.errors import OpError
from baton.ops.base import axes_of, axis_of, inverse
from baton.ops.layouts import Axis, Layout

Item = TypeVar("Item")


@dataclass(frozen=True)
class Relayout:
    old: Layout
    new: Layout
    shape: Shape  # In the old layout.

    @staticmethod
    def undoing(axes: Sequence[int], shape: Shape) -> Relayout:
        """From `transpose(x, axes)`, which has `shape`, back to `x`."""
        letters = ascii_uppercase[: len(axes)]
        return Relayout(Layout(letters), Layout("".join(letters[axis] for axis in inverse(axes))), shape)

    @property
    def is_permutation(self) -> bool:
        return all(map(self._keeps, self.old.letters))

    @property
    def is_exact(self) -> bool:
        """Whether the blocks need no filling, so that the change can be undone."""
        sizes = self.old.sizes(self.shape)
        return all(self._keeps(x) or self.new.factor(x) == 1 or _divides(self.new.factor(x), sizes[x]) for x in sizes)

    def _keeps(self, letter: str) -> bool:
        return self.old.blocks(letter) == self.new.blocks(letter)

    def _letter(self, axis: int) -> str:
        return self.old.axes[axis_of(axis, len(self.old))].letter

    def is_regrouped(self, axis: int) -> bool:
        return not self._keeps(self._letter(axis))

    def axis(self, axis: int) -> int:
        """Where an axis goes that must stay in one piece."""
        if not self._keeps(letter := self._letter(axis)):
            raise OpError(f"the layouts {self.old} and {self.new} split the axis {letter} differently")
        return self.new.positions(letter)[self.old.positions(letter).index(axis % len(self.old))]

    def axes(self, axes: Iterable[int]) -> list[int]:
        """Where all the pieces go of axes that an operator treats alike."""
        given = axes_of(list(axes), len(self.old))
        placed: list[int] = []
        for axis in given:
            letter = self._letter(axis)
            is_whole = {*self.old.positions(letter)} <= {*given}
            placed += self.new.positions(letter) if is_whole and self.is_regrouped(axis) else [self.axis(axis)]
        return list(dict.fromkeys(placed))

    def outer(self, axis: int) -> int:
        """Where an axis goes that may be handled in whole blocks."""
        letter = self._letter(axis)
        return self.axis(axis) if self.old.blocks(letter) else self.new.index(letter)

    def in_blocks(self, axis: int, count: Size) -> Size:
        """`count` elements of an axis, as steps along `outer(axis)`."""
        if self._keeps(letter := self._letter(axis)):
            return count
        if self.old.blocks(letter) or not _divides(self.new.factor(letter), count):
            raise OpError(f"{count} elements of the axis {letter} are not whole blocks of the layout {self.new}")
        return count // self.new.factor(letter)

    def arranged(self, items: Sequence[Item], neutral: Item) -> list[Item]:
        """One item an axis, in the new order. An axis that is split anew must have the `neutral` one."""
        placed = {self.axis(axis): item for axis, item in enumerate(items) if item != neutral}
        return [placed.get(position, neutral) for position in range(len(self.new))]

    def named(self, old: str | Layout) -> Relayout:
        """The same change, for an operator that calls the old layout `old`."""
        own = Layout(str(old))
        own.require_rank(self.shape)
        if self.is_permutation:
            order = inverse([self.axis(axis) for axis in range(len(own))])
            return Relayout(own, Layout.of(own.axes[axis] for axis in order), self.shape)
        letters = dict(zip(self.old.letters, own.letters, strict=False))
        if tuple(Axis(letters.get(axis.letter, ""), axis.block) for axis in self.old.axes) != own.axes:
            raise OpError(f"the layouts {self.old} and {own} have different blocks")
        return Relayout(own, Layout.of(Axis(letters[axis.letter], axis.block) for axis in self.new.axes), self.shape)

    def without(self, axes: Collection[int]) -> Relayout:
        """The change for what is left when `axes` are dropped."""
        gone = axes_of(list(axes), len(self.old))
        kept = [axis for axis in range(len(self.old)) if axis not in gone]
        new = [axis for position, axis in enumerate(self.new.axes) if position not in self.axes(gone)]
        return Relayout(Layout.of(self.old.axes[i] for i in kept), Layout.of(new), tuple(self.shape[i] for i in kept))

    def fitted(self, shape: Shape) -> Relayout:
        """The change for another tensor with the same axes. An axis of one element gets blocks of one, to broadcast."""
        self.old.require_rank(shape)
        if not (self.old.is_split or self.new.is_split):
            return Relayout(self.old, self.new, shape)
        single = {x for x in self.old.letters if all(shape[position] == 1 for position in self.old.positions(x))}
        old, new = (
            Layout.of(Axis(axis.letter, 1) if axis.block and axis.letter in single else axis for axis in layout.axes)
            for layout in (self.old, self.new)
        )
        if not (fitted := Relayout(old, new, shape)).is_exact:
            raise OpError(f"the blocks of the layout {new} do not divide the axes")
        return fitted


def _divides(factor: int, size: Size) -> bool:
    return isinstance(size, int) and size % factor == 0
