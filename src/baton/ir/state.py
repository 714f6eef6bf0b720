"""State: the parameters of `main` that one of its outputs feeds on the next call.

The function stays pure, so no pass has to know. One attribute lists the pairs, and a session keeps the values.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import ANY, Size, Symbol
from baton.base.dtypes import Array
from baton.base.errors import FormatError, InputError, UnsupportedError
from baton.ir.expr import Constant
from baton.ir.functional import Function
from baton.ir.module import IRModule
from baton.ir.signature import input_specs
from baton.runtime.artifact import TensorSpec

STATE = "state"  # Its entries are `[input, output]` or `[input, output, initial]`.


@dataclass(frozen=True, eq=False)
class State:
    input: str
    output: str
    initial: Array | None = None  # It is broadcast to the input's shape. Without one, the state starts as zeros.

    def initial_as(self, dtype: str) -> Array:
        return np.asarray(0 if self.initial is None else self.initial).astype(dtypes.to_numpy(dtype))

    def check(self, inputs: Iterable[TensorSpec], outputs: Iterable[TensorSpec]) -> tuple[TensorSpec, TensorSpec]:
        """Its input and its output, if the one can take the other."""
        old, new = _named(inputs, self.input, "input"), _named(outputs, self.output, "output")
        if not can_feed(new, old):
            raise InputError(
                f"the output {new.name!r} is {new}, and cannot feed the input {old.name!r}, which is {old}"
            )
        if (initial := self.initial) is not None:
            sizes = zip(initial.shape[::-1], old.shape[::-1], strict=False)
            if initial.ndim > len(old.shape) or any(a not in (1, b) and isinstance(b, int) for a, b in sizes):
                raise InputError(f"the state {old.name!r} is {old}, and starts from shape {list(initial.shape)}")
        return old, new


def can_feed(output: TensorSpec, input_: TensorSpec) -> bool:
    alike = (output.dtype, len(output.shape)) == (input_.dtype, len(input_.shape))
    return alike and all(map(dims.same, output.shape, input_.shape))


def grows(old: Size, new: Size) -> bool:
    """As `past + new` does, and `min(past + new, window)`, but not a broadcast."""
    if not isinstance(old, Symbol) or new is ANY or old not in dims.symbols(new):
        return False
    return dims.evaluate(new, dict.fromkeys(dims.symbols(new), 1)) > 1


def _named(specs: Iterable[TensorSpec], name: str, role: str) -> TensorSpec:
    table = {spec.name: spec for spec in specs}
    if name not in table:
        raise InputError(f"the state names the {role} {name!r}, and the {role}s are {', '.join(map(repr, table))}")
    return table[name]


def state_of(module: IRModule) -> tuple[State, ...]:
    def read(entry: object) -> State:
        match entry:
            case [str(input_), str(output)]:
                return State(input_, output)
            case [str(input_), str(output), Constant(value)]:
                return State(input_, output, value)
        raise FormatError(f"an entry of main's attribute {STATE} must be [input, output], not {entry!r}")

    entries = module["main"].attrs.get(STATE, ())
    return tuple(map(read, entries if isinstance(entries, tuple | list) else [entries]))


def given_specs(module: IRModule) -> tuple[TensorSpec, ...]:
    """The inputs that a caller gives: all but the state."""
    kept = {state.input for state in state_of(module)}
    return tuple(spec for spec in input_specs(module["main"]) if spec.name not in kept)


def with_state(module: IRModule, state: Iterable[State]) -> IRModule:
    """`module` with this state in place of its own. With none, it takes and gives all of its tensors."""
    entries = tuple((s.input, s.output, *([] if s.initial is None else [Constant(s.initial)])) for s in state)
    main: Function = module["main"]
    if not entries and STATE not in main.attrs:
        return module
    result = module.clone()
    result["main"] = main.with_attr(STATE, entries) if entries else main.without_attr(STATE)
    result.origin = module.origin
    return result


def refuse_state(module: IRModule, action: str) -> None:
    if state := state_of(module):
        raise UnsupportedError(
            f"cannot {action} a model that keeps state between calls, as this does in {state[0].input!r}"
        )
