"""One compiled graph of operators, as data."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from baton.base import dims, files
from baton.base.dims import Condition, Shape, Size, Symbol
from baton.base.dtypes import Array
from baton.base.target import Target
from baton.runtime.coding import Coding
from baton.runtime.container import MAGIC
from baton.runtime.origin import Origin, describe_array, read_array


@dataclass(frozen=True)
class TensorSpec:
    """An input or output of a model."""

    name: str
    shape: Shape
    dtype: str

    def __str__(self) -> str:
        return f"{self.dtype}{dims.format_shape(self.shape)}"


@dataclass(frozen=True, eq=False)
class StateSpec:
    """An input of a model that takes, on each call, what one of its outputs gave on the call before."""

    input: str
    output: str
    start: Shape  # On the first call. Its symbols are those of the inputs that are not state.
    initial: Array  # It is broadcast to that shape.


@dataclass(frozen=True)
class CacheSpec:
    """State that grows along `axis`. The code has that axis first, and takes one address for the input and the output.

    The caches come before the other inputs among the code's arguments, and before the other outputs.
    """

    input: int
    output: int
    axis: int
    risks_loss: bool = False  # Whether the code may fail after it has written over old positions.


@dataclass(frozen=True)
class Step:
    """One call of a kernel."""

    layers: tuple[str, ...]  # The model's own names for the nodes that it computes.
    operators: tuple[str, ...]
    flops: Size
    faults: tuple[str, ...]


@dataclass(frozen=True)
class Requirement:
    """What a layer assumes about the symbolic sizes."""

    condition: Condition
    layer: str


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    """What a model carries besides its code, be that one graph or a program."""

    origin: Origin | None = None
    defaults: tuple[str, ...] = ()  # The inputs that were compiled as constants, since they have a default value.
    frozen: Mapping[str, str] = field(default_factory=dict)  # A digest of each parameter that Relay's `params` bound.
    state: tuple[StateSpec, ...] = ()
    metadata: Mapping[str, str] = field(default_factory=dict)
    coding: Coding | None = None


@dataclass(frozen=True)
class Artifact(ModelInfo):
    target: Target
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    symbols: tuple[Symbol, ...]
    requirements: tuple[Requirement, ...]
    steps: tuple[Step, ...]
    arena_bytes: Size
    thread_bytes: Size
    objects: tuple[bytes, ...]
    weights: Array
    branches: bool = False  # Whether it has branches or loops, so that a step may run any number of times.
    linked_weight_bytes: int = 0  # Those that are inside the `objects`, as they are for the target "c".
    caches: tuple[CacheSpec, ...] = ()

    @property
    def weight_bytes(self) -> int:
        return self.weights.nbytes + self.linked_weight_bytes


def is_artifact(path: files.PathLike) -> bool:
    with files.reading(path) as file:
        return file.read(len(MAGIC)) == MAGIC


def describe_tensors(specs: tuple[TensorSpec, ...]) -> list[dict[str, Any]]:
    return [{"name": s.name, "shape": [dims.to_json(size) for size in s.shape], "dtype": s.dtype} for s in specs]


def read_tensors(specs: list[dict[str, Any]]) -> tuple[TensorSpec, ...]:
    return tuple(TensorSpec(s["name"], tuple(map(dims.from_json, s["shape"])), s["dtype"]) for s in specs)


def describe_state(state: tuple[StateSpec, ...]) -> list[dict[str, Any]]:
    return [
        {
            "input": s.input,
            "output": s.output,
            "start": list(map(dims.to_json, s.start)),
            "initial": describe_array(s.initial),
        }
        for s in state
    ]


def read_state(state: list[dict[str, Any]]) -> tuple[StateSpec, ...]:
    return tuple(
        StateSpec(s["input"], s["output"], tuple(map(dims.from_json, s["start"])), read_array(*s["initial"]))
        for s in state
    )


def describe_requirements(requirements: tuple[Requirement, ...]) -> list[list[Any]]:
    return [
        [dims.to_json(r.condition.left), r.condition.relation, dims.to_json(r.condition.right), r.layer]
        for r in requirements
    ]


def read_requirements(requirements: list[list[Any]]) -> tuple[Requirement, ...]:
    return tuple(
        Requirement(Condition(dims.from_json(left), relation, dims.from_json(right)), layer)
        for left, relation, right, layer in requirements
    )


def describe_target(target: Target) -> dict[str, Any]:
    return {"triple": target.triple, "cpu": target.cpu, "features": target.features}


def read_target(target: dict[str, Any]) -> Target:
    return Target(target["triple"], target["cpu"], tuple(target["features"]))


def describe(artifact: Artifact) -> dict[str, Any]:
    return {
        "target": describe_target(artifact.target),
        "inputs": describe_tensors(artifact.inputs),
        "outputs": describe_tensors(artifact.outputs),
        "symbols": [symbol.name for symbol in artifact.symbols],
        "requirements": describe_requirements(artifact.requirements),
        "steps": [
            {"layers": s.layers, "operators": s.operators, "flops": dims.to_json(s.flops), "faults": s.faults}
            for s in artifact.steps
        ],
        "arena_bytes": dims.to_json(artifact.arena_bytes),
        "thread_bytes": dims.to_json(artifact.thread_bytes),
        "object_bytes": [len(code) for code in artifact.objects],
        "branches": artifact.branches,
        "linked_weight_bytes": artifact.linked_weight_bytes,
        **({"caches": list(map(asdict, artifact.caches))} if artifact.caches else {}),
    }


def from_description(description: dict[str, Any], code: bytes, weights: Array) -> Artifact:
    objects, start = [], 0
    for length in description["object_bytes"]:
        objects.append(code[start : start + length])
        start += length
    return Artifact(
        target=read_target(description["target"]),
        inputs=read_tensors(description["inputs"]),
        outputs=read_tensors(description["outputs"]),
        symbols=tuple(map(Symbol, description["symbols"])),
        requirements=read_requirements(description["requirements"]),
        steps=tuple(
            Step(tuple(s["layers"]), tuple(s["operators"]), dims.from_json(s["flops"]), tuple(s["faults"]))
            for s in description["steps"]
        ),
        arena_bytes=dims.from_json(description["arena_bytes"]),
        thread_bytes=dims.from_json(description["thread_bytes"]),
        objects=tuple(objects),
        weights=weights,
        branches=description.get("branches", False),
        linked_weight_bytes=description.get("linked_weight_bytes", 0),
        caches=tuple(CacheSpec(**cache) for cache in description.get("caches", ())),
    )
