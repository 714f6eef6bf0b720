"""Language models from Hugging Face's `transformers`, whose cache is an object that the tracer cannot see into.

The model is traced as one step, from new tokens and the cache's tensors to logits and the longer tensors. Those are
named as in the ONNX files of such models.
"""

import copy
import inspect
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.export import Dim

from baton.base.errors import ArgumentError, UnsupportedError
from baton.frontends.torch.program import from_program
from baton.frontends.torch.tracing import export
from baton.ir import IRModule
from baton.ir.state import State, with_state

_PAST, _PRESENT = "past_key_values.", "present."
_KEYWORDS = {"past_key_values", "cache"}  # Releases of the library differ.
_TOKENS = ("input_ids", "inputs_embeds")
_WITHOUT_CACHE = "pass use_cache=False for a model that takes the whole text on each call"
_AXES = {
    "input_ids": ("batch", "new"),
    "inputs_embeds": ("batch", "new"),
    "position_ids": ("batch", "new"),
    "token_type_ids": ("batch", "new"),
    "attention_mask": ("batch", "total"),
}
_CACHE_AXES = ("batch", "", "past")

Tensors = dict[str, Any]


def uses_cache(net: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether `net` is such a model, and would keep a cache if it were called so."""
    library = sys.modules.get("transformers")
    if not library or not isinstance(net, library.GenerationMixin) or net.config.is_encoder_decoder:
        return False
    given = _arguments(net, args, kwargs)
    by_default = not given or given.keys() & _KEYWORDS or getattr(net.config.get_text_config(), "use_cache", False)
    return bool(_keyword(net) and given.get("use_cache", by_default))


def from_causal_lm(net: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> IRModule:
    """The examples only tell which inputs there are. The cache is state, unless one with some tokens is among them."""
    given = _arguments(net, args, kwargs)
    caches = [given.pop(keyword) for keyword in _KEYWORDS & given.keys()]
    step = _Step(net, given)
    examples = step.examples(2, 5, 3) | step.zeros(2, 5)
    axes = {name: dict(enumerate(_AXES.get(name, _CACHE_AXES))) for name in examples}
    dynamic = {name: {axis: Dim.DYNAMIC for axis, label in axes[name].items() if label} for name in examples}
    program = export(step.net, (examples,), {}, (dynamic,))
    step.compare(program)

    def declared(path: Sequence[Any], _: int, axis: int) -> Any:
        return (label := axes[path[0]].get(axis)) and Dim(label)

    longest = getattr(net.config.get_text_config(), "max_position_embeddings", None)
    tokens = next(name for name in _TOKENS if name in examples)
    limit = f"L['{next(iter(step.past))}'].size()[2] + L['{tokens}'].size()[1] <= {longest}"
    guards = [limit] if (longest or 0) > 0 else []
    module = from_program(program, step.source, guards=guards, names=[""], declared=declared)
    if any(cache.get_seq_length() for cache in caches):
        return module
    return with_state(module, [State(name, name.replace(_PAST, _PRESENT)) for name in step.past])


class _Step:
    """`net` is a copy of the model whose `forward` takes and gives tensors alone."""

    def __init__(self, net: Any, given: Mapping[str, Any]) -> None:
        self.source, self._keyword = type(net).__name__, _keyword(net)
        self._inputs = {name: value for name, value in given.items() if isinstance(value, torch.Tensor)}
        if unknown := [name for name in self._inputs if name not in _AXES]:
            raise ArgumentError(f"with a cache, {self.source} cannot take {unknown[0]}; {_WITHOUT_CACHE}")
        if self._inputs.keys().isdisjoint(_TOKENS):
            self._inputs = {"input_ids": torch.zeros(1, 1, dtype=torch.long), **self._inputs}
        self._options = {**given, "use_cache": True, "return_dict": True}
        self.net = _widened_copy(net)
        self._stock, self.net.forward = self.net.forward, self._forward
        with torch.no_grad():
            self.past = self._flattened(self._call(self.examples(1, 0, 2), None)[1], _PAST)

    def examples(self, batch: int, past: int, new: int) -> Tensors:
        positions = torch.arange(past, past + new).repeat(batch, 1)

        def example(name: str, given: Any) -> Any:
            if name == "inputs_embeds":
                return _widened(torch.sin(positions[..., None] * torch.arange(given.shape[-1])).to(given))
            if name == "attention_mask":
                return _widened(given.new_ones(batch, past + new))
            return (positions * (name != "token_type_ids")).to(given)

        return {name: example(name, given) for name, given in self._inputs.items()}

    def zeros(self, batch: int, past: int) -> Tensors:
        return {name: x.new_zeros(batch, x.shape[1], past, x.shape[3]) for name, x in self.past.items()}

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def compare(self, program: Any) -> None:
        """The tracer took the branches for several tokens after several others. A prompt and one token must agree."""
        traced, past, cache = program.module(check_guards=False), self.zeros(1, 0), None
        for start, count in ((0, 3), (3, 1)):
            inputs = self.examples(1, start, count)
            actual, (expected, cache) = traced.forward(inputs | past), self._call(inputs, cache)
            if (actual["logits"] - expected["logits"]).abs().max() > 1e-3 * expected["logits"].abs().max():
                raise UnsupportedError(
                    f"{self.source} treats {count} tokens after {start} in a way of its own, which one trace cannot "
                    f"follow; {_WITHOUT_CACHE}"
                )
            past = {name: actual[name.replace(_PAST, _PRESENT)] for name in past}

    def _call(self, inputs: Tensors, cache: Any) -> tuple[Tensors, Any]:
        results = dict(self._stock(**{**self._options, **inputs, self._keyword: cache}))
        return results, results.pop(self._keyword, None)

    def _forward(self, kwargs: Tensors) -> Tensors:
        """A layer with a sliding window keeps all positions too, so that it grows in place. Its mask hides the old."""
        from transformers.cache_utils import DynamicCache, DynamicLayer

        cache, inputs = DynamicCache(), dict(kwargs)
        first, *others = (inputs[name].shape for name in self.past)
        for shape in others:  # With one symbol for each size, the tracer's algebra is the same in every layer.
            torch._check(shape[0] == first[0])
            torch._check(shape[2] == first[2])
        for number in (int(name.split(".")[1]) for name in self.past if name.endswith(".key")):
            cache.layers += [DynamicLayer() for _ in range(len(cache.layers), number + 1)]
            keys, values = (inputs.pop(f"{_PAST}{number}.{part}") for part in ("key", "value"))
            # Its `update` would start from an empty tensor, and taking that out again costs a second trace.
            vars(cache.layers[number]).update(keys=keys, values=values, is_initialized=True)
        results, cache = self._call(inputs, cache)
        return results | self._flattened(cache, _PRESENT)

    def _flattened(self, cache: Any, prefix: str) -> Tensors:
        from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

        for kind in map(type, getattr(cache, "layers", [cache])):
            if kind not in (DynamicLayer, DynamicSlidingWindowLayer):
                raise UnsupportedError(
                    f"the cache of {self.source} has a {kind.__name__}, not just keys and values; {_WITHOUT_CACHE}"
                )
        return {
            f"{prefix}{number}.{part}": tensor
            for number, layer in enumerate(cache.layers)
            for part, tensor in (("key", layer.keys), ("value", layer.values))
            if tensor is not None
        }


def _keyword(net: Any) -> str:
    return min(_KEYWORDS & inspect.signature(net.forward).parameters.keys(), default="")


def _arguments(net: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    given = dict(zip(inspect.signature(net.forward).parameters, args, strict=False)) | dict(kwargs)
    return {name: value for name, value in given.items() if value is not None}


def _widened(tensor: Any) -> Any:
    return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor


def _widened_copy(net: Any) -> Any:
    """A copy that shares what is float32 already. The compiler narrows again the weights that lose nothing by it."""
    tensors = {id(x): torch.nn.Parameter(_widened(x.detach()), x.requires_grad) for x in net.parameters()}
    return copy.deepcopy(net, tensors | {id(x): _widened(x) for x in net.buffers()})
