"""Minimising a sum of tables of costs, by eliminating one variable after another."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from baton.base.dtypes import Array


class Table(NamedTuple):
    variables: tuple[int, ...]  # In ascending order, one for each axis.
    costs: Array


def minimise(tables: Iterable[Table], is_affordable: Callable[[Sequence[int]], bool]) -> dict[int, int]:
    """A value for each variable.

    Eliminating one leaves a table over its neighbours, and loses nothing. Where a table of those sizes is not
    affordable, a variable is instead settled by what its own tables say, and the result may miss the optimum.
    """
    touching: defaultdict[int, dict[int, Table]] = defaultdict(dict)
    sizes: dict[int, int] = {}

    def add(table: Table) -> None:
        for variable, size in zip(table.variables, table.costs.shape, strict=True):
            touching[variable][id(table)], sizes[variable] = table, size

    def neighbours(variable: int) -> tuple[int, ...]:
        return tuple(sorted({each for table in touching[variable].values() for each in table.variables} - {variable}))

    def take(variable: int) -> list[Table]:
        taken = touching.pop(variable)
        for key, table in taken.items():
            for other in set(table.variables) - {variable}:
                del touching[other][key]
        return list(taken.values())

    for table in tables:
        add(table)
    decisions: list[tuple[int, tuple[int, ...], Array]] = []  # The best value, for each value of the neighbours.
    while touching:
        variable = min(touching, key=lambda each: math.prod(sizes[other] for other in neighbours(each)))
        if is_affordable([sizes[other] for other in neighbours(variable)]):
            around = neighbours(variable)
            scope = sorted((variable, *around))
            total = np.zeros([sizes[each] for each in scope])
            for table in take(variable):
                total += table.costs.reshape([sizes[each] if each in table.variables else 1 for each in scope])
            decisions.append((variable, around, total.argmin(scope.index(variable))))
            add(Table(around, total.min(scope.index(variable))))
            continue
        variable = max(touching, key=lambda each: len(neighbours(each)))
        own = [(table, np.moveaxis(table.costs, table.variables.index(variable), 0)) for table in take(variable)]
        value = np.sum([costs.reshape(len(costs), -1).min(1) for _, costs in own], 0).argmin()
        decisions.append((variable, (), np.array(value)))
        for table, costs in own:
            add(Table(tuple(each for each in table.variables if each != variable), costs[value]))
    values: dict[int, int] = {}
    for variable, around, best in reversed(decisions):
        values[variable] = int(best[tuple(values[each] for each in around)])
    return values
