"""Which template, if any, builds the loops of a call."""

from collections.abc import Callable
from typing import Any, TypeVar

from baton.ir import Call

# Takes the kernel, the attributes, the sink for the result, and the input tensors.
Template = Callable[..., None]
Function = TypeVar("Function", bound=Template)

_TEMPLATES: list[tuple[type, Callable[[Call], bool], Template]] = []


def template(definition: type, when: Callable[[Call], bool] = lambda call: True) -> Callable[[Function], Function]:
    def register(function: Any) -> Any:
        _TEMPLATES.append((definition, when, function))
        return function

    return register


def template_for(call: Call) -> Template | None:
    return next((build for kind, when, build in _TEMPLATES if isinstance(call.attrs, kind) and when(call)), None)
