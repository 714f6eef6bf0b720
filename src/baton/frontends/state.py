"""A user's `state=`: which outputs of a model feed which of its inputs."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from baton.base.errors import InputError, abridged, warn
from baton.ir import Function, IRModule, Tuple, const, infer_types
from baton.ir.scales import Scales, scales_of, with_scales
from baton.ir.signature import defaulted_inputs, input_specs, output_names, output_specs
from baton.ir.state import State, can_feed, state_of, with_state
from baton.ops.base import leaves_of
from baton.ops.qnn.conversion import Requantize
from baton.runtime.artifact import TensorSpec

Pairs = Mapping[str, str] | str  # From each input to the output that feeds it, or "auto".

_BEFORE = frozenset({"past", "prev", "previous", "old", "init", "initial"})
_AFTER = frozenset({"present", "new", "next", "updated", "final", "n"})
_DIRECTIONS = frozenset({"in", "input", "out", "output"})
_MEMORY = re.compile(r"(states?|caches?|hidden|cell|mem|memory|history|buffer|kv|h|c)n?")


def declare_state(module: IRModule, pairs: Pairs | None) -> IRModule:
    """`module` with these pairs as well as the state that it has."""
    if pairs is None:
        return module
    if pairs != "auto" and not (isinstance(pairs, Mapping) and all(isinstance(name, str) for name in pairs.values())):
        raise InputError(f'state must be "auto", or map each input\'s name to the output that feeds it, not {pairs!r}')
    main, own = infer_types(module)["main"], {state.input: state for state in state_of(module)}
    inputs, outputs = input_specs(main), output_specs(main)
    if isinstance(pairs, str):
        taken = {state.output for state in own.values()}
        pairs = _guessed([s for s in inputs if s.name not in own], [s for s in outputs if s.name not in taken])
        if not pairs and not own:
            raise InputError(
                f'state="auto" cannot pair any of the inputs {_listed(inputs)} with one of the outputs '
                f"{_listed(outputs)}; name the pairs, as in state={{input: output}}"
            )
    for name, output in pairs.items():
        if name in defaulted_inputs(main):
            raise InputError(f"the input {name!r} has an initializer, and so is a constant; give it a shape in shapes")
        own[name] = State(name, output, own[name].initial if name in own else None)
        own[name].check(inputs, outputs)
    return with_scaled_state(module, own.values())


def with_scaled_state(module: IRModule, state: Iterable[State]) -> IRModule:
    """Quantized state starts from what stands for 0, and an output that feeds it is brought to the input's scale."""
    inputs, outputs = scales_of(module["main"])
    state = list(state)
    if not (scaled := [each for each in state if each.input in inputs and each.output in outputs]):
        return with_state(module, state)
    main, outputs = infer_types(module)["main"], dict(outputs)
    results = dict(zip(output_names(main), leaves_of(main.body), strict=True))
    for each in scaled:
        old, new, dtype = outputs[each.output], inputs[each.input], results[each.output].tensor_type.dtype
        if old != new:
            requantize = Requantize(rounding="UPWARD", compute_dtype="int64", out_dtype=dtype)
            results[each.output], outputs[each.output] = requantize(results[each.output], *map(const, old + new)), new
        if each.initial is None:
            state[state.index(each)] = replace(each, initial=new.quantize(0, dtype))
    body = Tuple(results.values()) if len(results) > 1 else results.popitem()[1]
    result = module.clone()
    result["main"] = with_scales(Function(main.params, body, attrs=main.attrs), Scales(inputs, outputs))
    return with_state(infer_types(result), state)


def _guessed(inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> dict[str, str]:
    """Pairs whose names differ only by words such as past and present, and whose types agree."""
    by_stem: dict[tuple[str, ...], dict[str, TensorSpec]] = {}
    for output in outputs:
        for stem in _stems(output.name, _AFTER):
            by_stem.setdefault(stem, {})[output.name] = output
    pairs: dict[str, str] = {}
    for spec in inputs:
        for stem in _stems(spec.name, _BEFORE):
            found = [o for o in by_stem.get(stem, {}).values() if o.name not in pairs.values() and can_feed(o, spec)]
            if len(found) != 1:
                continue
            # A filter from audio_in to audio_out has no state, so names that say nothing of it must leave some data.
            leaves_data = spec is not inputs[0] and found[0] is not outputs[0] and not "".join(stem).isdigit()
            if _says_state(spec.name) or _AFTER.intersection(_words(found[0].name)) or (stem and leaves_data):
                pairs[spec.name] = found[0].name
                break
    if pairs and (left := [spec for spec in inputs[1:] if spec.name not in pairs and _says_state(spec.name)]):
        warn(f'state="auto" found no output to feed {_listed(left)}, so each run has to give that')
    return pairs


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]+", name)]


def _says_state(name: str) -> bool:
    return any(word in _BEFORE or _MEMORY.fullmatch(word) for word in _words(name))


def _stems(name: str, markers: frozenset[str]) -> Iterator[tuple[str, ...]]:
    """What a name shares with the other of its pair, the likeliest first."""
    words = [word for word in _words(name.replace("key_values", "")) if word not in markers | _DIRECTIONS]
    yield tuple(words)
    match words:
        case ["h" | "c" as state, "0", *rest] if markers is _BEFORE:
            yield state, *rest
        case ["hn" | "cn" as state, *rest]:
            yield state[0], *rest
        case ["y" | "r", *rest] if rest and markers is _AFTER:  # As in Y_h, an LSTM's own name for it.
            yield tuple(rest)


def _listed(specs: Sequence[TensorSpec]) -> str:
    return abridged([f"{spec.name!r} ({spec})" for spec in specs], 6)
