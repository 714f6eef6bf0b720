"""Keeping the tracer from unrolling recurrent layers.

It finds the shapes of their results by running every step, which is slow and fixes the length of the sequence. So while
Baton traces, it is shown operators that have the same arguments, and a rule for their shapes.
"""

from typing import Any

import torch

LAYERS = ("lstm", "gru", "rnn_tanh", "rnn_relu")
_LIBRARY = torch.library.Library("baton", "FRAGMENT")  # The operators last as long as this object does.


def _results(x: Any, hx: Any, params: Any, has_biases: bool, layers: int, *options: Any) -> tuple[Any, ...]:
    states, (_, _, bidirectional, _) = hx if isinstance(hx, list | tuple) else [hx], options
    outputs = x.new_empty((*x.shape[:2], (1 + bidirectional) * states[0].shape[2]))
    return outputs, *(state.new_empty(state.shape) for state in states)


for _name in LAYERS:
    _LIBRARY.define(_name + str(getattr(torch.ops.aten, _name).input._schema).removeprefix(f"aten::{_name}.input"))
    torch.library.register_fake(f"baton::{_name}", _results, lib=_LIBRARY)
_STAND_INS = {getattr(torch, name): getattr(torch.ops.baton, name).default for name in LAYERS}


class WithoutUnrolling(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in _STAND_INS and len(args) == 9 and isinstance(args[3], bool):  # Not a packed sequence.
            return _STAND_INS[function](*args)
        return function(*args, **kwargs or {})
