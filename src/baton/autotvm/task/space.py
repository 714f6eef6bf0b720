"""A template's knobs, and one value for each."""

from __future__ import annotations

import math
import random
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from baton.autotvm.task import entities
from baton.autotvm.task.entities import (
    AnnotateEntity,
    Entity,
    InstantiationError,
    OtherOptionEntity,
    ReorderEntity,
    SplitEntity,
    get_factors,
    get_pow2s,
    value_of,
)
from baton.base.dtypes import Array
from baton.base.errors import BatonError

__all__ = [
    "AnnotateEntity",
    "ConfigEntity",
    "ConfigSpace",
    "FallbackConfigEntity",
    "InstantiationError",
    "OtherOptionEntity",
    "ReorderEntity",
    "SplitEntity",
    "VirtualAxis",
    "get_factors",
    "get_pow2s",
]

_ANNOTATIONS = ("none", "unroll", "vec")


class _IndexError(BatonError, IndexError):
    pass


class _KeyError(BatonError, KeyError):
    __str__ = BatonError.__str__


@dataclass(eq=False)
class VirtualAxis:
    """Stands for a loop while knobs are defined. Its length is -1 where that depends on a knob or on the inputs."""

    length: int = -1


@dataclass
class Knob:
    entities: Sequence[Entity]
    product: int = 0  # The length of the axis, if it is a split.

    def __len__(self) -> int:
        return len(self.entities)

    def __getitem__(self, index: int) -> Entity:
        return self.entities[index]


class ConfigSpace:
    """A template defines its knobs on this. Configs are numbered with the first knob changing fastest."""

    is_fallback = False

    def __init__(self) -> None:
        self.space_map: dict[str, Knob] = {}
        self.errors: list[str] = []
        self.code_hash: str | None = None
        self.flop: float = 0
        self.cost: float | None = None
        self._entity_map: dict[str, Any] = {}
        self._filter: Callable[[Mapping[str, Any]], bool] | None = None
        self._passing: Sequence[int] | None = None

    @staticmethod
    def axis(var: Any) -> VirtualAxis:
        """From a length, or an axis of a schedule."""
        if isinstance(var, VirtualAxis):
            return var
        extent = getattr(getattr(var, "dom", None), "extent", var)
        return VirtualAxis(int(extent) if isinstance(extent, int | np.integer) else -1)

    reduce_axis = axis

    def define_split(self, name: str, axis: Any, policy: str = "factors", **kwargs: Any) -> list[VirtualAxis]:
        """Ways to cut `axis` into `num_outputs` loops, narrowed by `max_factor`, `no_tail`, `filter` or `candidate`."""
        length, parts = self.axis(axis).length, kwargs.get("num_outputs", 0)
        if parts < 1:
            raise BatonError(f"the split {name!r} needs num_outputs")
        self._define(name, lambda: Knob(entities.splits(length, policy, parts, kwargs), length))
        return [VirtualAxis() for _ in range(parts)]

    def define_reorder(self, name: str, axes: Sequence[Any], policy: str, **kwargs: Any) -> list[VirtualAxis]:
        self._define(name, lambda: Knob(entities.orders(list(axes), policy, kwargs)))
        return [VirtualAxis() for _ in axes]

    def define_annotate(self, name: str, axes: Sequence[Any], policy: str, **kwargs: Any) -> list[VirtualAxis]:
        self._define(name, lambda: Knob(entities.markings(len(axes), policy, kwargs)))
        return [VirtualAxis() for _ in axes]

    def define_knob(self, name: str, candidate: Iterable[Any]) -> list[VirtualAxis]:
        self._define(name, lambda: Knob(list(map(OtherOptionEntity, candidate))))
        return []

    def _define(self, name: str, make: Callable[[], Knob]) -> None:
        if not (knob := make()):
            raise BatonError(f"the knob {name!r} has no value to take")
        self.space_map[name], self._passing = knob, None
        if not (self.is_fallback and name in self._entity_map):
            self._entity_map[name] = knob[0]

    def multi_filter(self, filter: Callable[[Mapping[str, Any]], bool]) -> None:
        """Leave out the configs whose values, by name, fail the test. The others keep their indices."""
        self._filter, self._passing = filter, None

    def add_flop(self, flop: float) -> None:
        self.flop += float(flop)

    def raise_error(self, msg: str) -> None:
        """Mark the config as invalid. The template goes on, so that it defines all its knobs."""
        self.errors.append(msg)

    def valid(self) -> bool:
        return not self.errors

    @property
    def dims(self) -> list[int]:
        return list(map(len, self.space_map.values()))

    @property
    def range_length(self) -> int:
        return math.prod(self.dims)

    def __len__(self) -> int:
        return len(self._indices())

    def __bool__(self) -> bool:
        return True

    def _indices(self, start: int | None = None, end: int | None = None) -> Sequence[int]:
        """Those that are valid, in order."""
        if not self._filter:
            return range(self.range_length)[start:end]
        if self._passing is None:
            self._passing = list(filter(self.is_index_valid, range(self.range_length)))
        stop = None if end is None else bisect_left(self._passing, end)
        return self._passing[bisect_left(self._passing, start or 0) : stop]

    def _entities(self, index: int) -> dict[str, Entity]:
        if not 0 <= index < self.range_length:
            raise _IndexError(f"there is no config {index}; the space has {self.range_length}")
        return {name: knob[at] for (name, knob), at in zip(self.space_map.items(), self.point2knob(index), strict=True)}

    def is_index_valid(self, index: int) -> bool:
        chosen = self._entities(index)
        return not self._filter or bool(self._filter(chosen))

    def get(self, index: int) -> ConfigEntity:
        if not self.is_index_valid(index):
            raise _IndexError(f"config {index} is left out by multi_filter")
        return ConfigEntity(int(index), self.code_hash, self._entities(index), [])

    def subrange_length(self, start: int, end: int) -> int:
        if not 0 <= start <= end <= self.range_length:
            raise _IndexError(f"{start} to {end} is not a part of a space of {self.range_length} configs")
        return len(self._indices(start, end))

    def get_rand_index(
        self, start: int | None = None, end: int | None = None, to_exclude: Collection[int] | None = None
    ) -> int:
        indices, excluded = self._indices(start, end), set(to_exclude or ())
        drawn = random.sample(indices, min(len(indices), len(excluded) + 1))
        if (index := next((each for each in drawn if each not in excluded), None)) is None:
            raise _IndexError("there is no config left to draw")
        return index

    def get_next_index(self, index: int, n: int = 1, start: int | None = None, end: int | None = None) -> int | None:
        """The `n`th valid index after `index`, or before it if `n` is negative."""
        indices = self._indices(start, end)
        position = bisect_left(indices, index + 1) + n - 1 if n > 0 else bisect_left(indices, index) + n
        return indices[position] if 0 <= position < len(indices) else None

    def sample_ints(self, m: int) -> Array:
        """Distinct valid indices."""
        return np.array(random.sample(self._indices(), m), np.int64)

    def random_walk(self, point: int) -> int:
        """Another valid index, which differs in one knob if any such is valid."""
        knobs = self.point2knob(point)
        near = [
            self.knob2point([*knobs[:knob], value, *knobs[knob + 1 :]])
            for knob, size in enumerate(self.dims)
            for value in range(size)
            if value != knobs[knob]
        ]
        random.shuffle(near)
        found = next(filter(self.is_index_valid, near), None)
        return self.get_rand_index(to_exclude=[point]) if found is None else found

    def point2knob(self, point: int) -> list[int]:
        positions = []
        for size in self.dims:
            point, position = divmod(int(point), size)
            positions.append(position)
        return positions

    def knob2point(self, knob: Sequence[int]) -> int:
        sizes = self.dims
        return sum(int(position) * math.prod(sizes[:number]) for number, position in enumerate(knob))

    def __getitem__(self, name: str) -> Any:
        if name not in self._entity_map:
            raise _KeyError(f"the config has no knob {name!r}; it has {', '.join(self._entity_map) or 'none'}")
        return self._entity_map[name]

    def __contains__(self, name: str) -> bool:
        return name in self._entity_map

    def __repr__(self) -> str:
        knobs = "".join(f"\n  {name}: {len(knob)} values" for name, knob in self.space_map.items())
        return f"ConfigSpace (len={len(self)}, range_length={self.range_length}){knobs}"


class ConfigEntity(ConfigSpace):
    """One config. A template that is given it defines nothing, and reads its values."""

    def __init__(
        self, index: int, code_hash: str | None, entity_map: Mapping[str, Entity], constraints: object = ()
    ) -> None:
        super().__init__()
        self.index, self.code_hash, self._entity_map = index, code_hash, dict(entity_map)

    def _define(self, name: str, make: Callable[[], Knob]) -> None:
        pass

    def get_flatten_feature(self) -> Array:
        """The values as numbers. One that is not a number counts as its position among the usual annotations."""
        leaves = [leaf for entity in self._entity_map.values() for leaf in np.ravel(np.array(value_of(entity), object))]
        numbers = (x if isinstance(x, int | float) else (*_ANNOTATIONS, x).index(x) for x in leaves)
        return np.fromiter(numbers, np.float32)

    def get_other_option(self) -> dict[str, Any]:
        return {name: each.val for name, each in self._entity_map.items() if isinstance(each, OtherOptionEntity)}

    def to_json_dict(self) -> dict[str, Any]:
        entity = [(name, each.tag, value_of(each)) for name, each in self._entity_map.items()]
        return {"index": self.index, "code_hash": self.code_hash, "entity": entity}

    @staticmethod
    def from_json_dict(json_dict: Mapping[str, Any]) -> ConfigEntity:
        kinds = {kind.tag: kind for kind in get_args(Entity)}
        entity_map = {name: kinds[tag](value) for name, tag, value in json_dict["entity"]}
        return ConfigEntity(json_dict["index"], json_dict["code_hash"], entity_map)

    def __repr__(self) -> str:
        return f"{list(self._entity_map.items())},{self.code_hash},{self.index}"


class FallbackConfigEntity(ConfigSpace):
    """What a template gets when nothing is tuned: the first value of each knob, unless it sets a better one."""

    is_fallback = True

    def fallback_split(self, name: str, constraints: Sequence[int]) -> None:
        """From the inside out, give each loop the largest factor that is within its limit; -1 is no limit."""
        left, sizes = self.space_map[name].product, list[int]()
        if len(constraints) != len(self[name].size):
            raise BatonError(
                f"the split {name!r} has {len(self[name].size)} parts, and there are {len(constraints)} limits"
            )
        for limit in reversed(constraints):
            if not (fitting := [factor for factor in get_factors(left) if limit == -1 or factor <= limit]):
                raise BatonError(f"no factor of {left} is within the limit {limit} of the split {name!r}")
            sizes.insert(0, fitting[-1])
            left //= fitting[-1]
        self[name] = SplitEntity(sizes)

    def fallback_with_reference_log(self, ref_log: Iterable[tuple[Any, Any]]) -> None:
        """Follow the record whose splits suit these axes best."""
        lengths = {name: knob.product for name, knob in self.space_map.items() if knob.product}

        def fit(config: ConfigSpace) -> int:
            return sum(lengths[name] % math.prod(config[name].size[1:]) == 0 for name in lengths)

        configs = [inp.config for inp, _ in ref_log if all(name in inp.config for name in self.space_map)]
        for name in self.space_map if (best := max(configs, key=fit, default=None)) else ():
            assert best
            if name in lengths:
                self.fallback_split(name, best[name].size)
            else:
                self[name] = best[name]

    def __setitem__(self, name: str, entity: Entity) -> None:
        self._entity_map[name] = entity

    def __repr__(self) -> str:
        return f"{list(self._entity_map.items())},{self.code_hash}"
