"""The statements of a C function as a tree, from which what is unused is dropped, since compilers warn of it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from baton.compiler.codegen.c.text import words

INDENT = "    "


@dataclass(eq=False)
class Line:
    text: str
    serves: str | None = None  # The variable that it sets, if that is all it does.
    declares: str | None = None  # That variable's type, unless another line declares it.


@dataclass(eq=False)
class Nest:
    """A loop, or an `if` with its `else`."""

    head: str
    body: Block
    otherwise: Block = field(default_factory=list)


Block: TypeAlias = "list[Line | Nest]"


def tidied(body: Block) -> Block:
    """`body` without what has no effect, and with each variable declared where it is first set, if C allows that."""
    body = _pruned(body, _needed(body))
    items = list(_walk(body, ()))
    assignments = Counter(item.serves for item, _ in items if isinstance(item, Line))
    types = {item.serves: item.declares for item, _ in items if isinstance(item, Line) and item.declares}
    first: dict[str, tuple[Line | Nest, int]] = {}
    escaping: dict[str, None] = {}
    for item, around in items:
        for name in filter(types.__contains__, words(item.text if isinstance(item, Line) else item.head)):
            setter, home = first.setdefault(name, (item, id(around[-1][1]) if around else id(body)))
            inside = home == id(body) or any(home == id(block) for _, block in around)
            if not inside or not isinstance(setter, Line) or setter.serves != name:
                escaping[name] = None
    for name, (setter, _) in first.items():
        if name not in escaping and isinstance(setter, Line):
            setter.text = f"{'const ' * (assignments[name] == 1)}{types[name]} {setter.text}"
    return [*(Line(f"{types[name]} {name} = {{0}};") for name in escaping), *body]


def _walk(
    block: Block, around: tuple[tuple[Nest, Block], ...]
) -> Iterator[tuple[Line | Nest, tuple[tuple[Nest, Block], ...]]]:
    for item in block:
        yield item, around
        for inner in (item.body, item.otherwise) if isinstance(item, Nest) else ():
            assert isinstance(item, Nest)
            yield from _walk(inner, (*around, (item, inner)))


def _needed(body: Block) -> set[Line | Nest]:
    parents: dict[Line | Nest, list[Nest]] = {}
    setters: defaultdict[str | None, list[Line | Nest]] = defaultdict(list)
    for item, around in _walk(body, ()):
        parents[item] = [nest for nest, _ in around[-1:]]
        if isinstance(item, Line):
            setters[item.serves].append(item)
    needed: set[Line | Nest] = set()
    waiting = setters.pop(None, [])
    while waiting:
        if (item := waiting.pop()) not in needed:
            needed.add(item)
            waiting += parents[item]
            for name in words(item.text if isinstance(item, Line) else item.head):
                waiting += setters.pop(name, [])
    return needed


def _pruned(block: Block, needed: set[Line | Nest]) -> Block:
    return [
        Nest(item.head, _pruned(item.body, needed), _pruned(item.otherwise, needed)) if isinstance(item, Nest) else item
        for item in block
        if item in needed
    ]


def render(block: Block, depth: int = 1) -> list[str]:
    margin, lines = INDENT * depth, []
    for item in block:
        if isinstance(item, Line):
            lines.append(f"{margin}{item.text}".rstrip())
            continue
        lines += [margin + f"{item.head} {{".lstrip(), *render(item.body, depth + 1)]
        if item.otherwise:
            lines += [f"{margin}}} else {{", *render(item.otherwise, depth + 1)]
        lines.append(f"{margin}}}")
    return lines


def signature(start: str, parameters: list[str], end: str = "") -> str:
    """A declaration or a call, with a line for each of the `parameters` if one line would be too long."""
    flat = f"{start}({', '.join(parameters)}){end}"
    return flat if len(flat) <= 116 else f"{start}(\n{INDENT}" + f",\n{INDENT}".join(parameters) + f"){end}"
