"""The branches that a module's Python code takes on its sizes.

PyTorch traces every symbolic size as 2 or more. It records no guard for `if x.shape[0] > 1`, and yet lets the program
run on sizes of 0 and 1. So the comparisons are watched here, and become guards.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree
from torch.utils._sympy.printers import PythonPrinter

from baton.base import dims
from baton.frontends.torch.sizes import SizeConverter

_COMPARISONS = {"__eq__": "==", "__ne__": "!=", "__lt__": "<", "__le__": "<=", "__gt__": ">", "__ge__": ">="}


class Decision(NamedTuple):
    template: str  # A condition that held, with `{}` for each of `operands`.
    operands: Sequence[Any]

    def text(self) -> str:
        """Only after tracing, which may find that one symbol is another."""
        return self.template.format(*(f"({PythonPrinter().doprint(_formula(x))})" for x in self.operands))

    def symbols(self) -> set[Any]:
        return {symbol for x in self.operands for symbol in getattr(_formula(x), "free_symbols", ())}


def _formula(value: Any) -> Any:
    return value.node.expr if hasattr(value, "node") else value


def _is_decided(value: Any) -> bool:
    return not getattr(_formula(value), "free_symbols", ())


@contextmanager
def watching() -> Iterator[list[Decision]]:
    """Notes each truth that is asked of a size, and each comparison that SymPy settles because no size is 0."""
    decisions: list[Decision] = []

    def watched(method: Callable[..., Any], template: str) -> Callable[..., Any]:
        def call(*operands: Any) -> Any:
            outcome, caller = method(*operands), sys._getframe(1).f_globals.get("__name__", "")
            is_model = not f"{caller}.".startswith("torch.") or caller.startswith("torch.nn.")
            if is_model and outcome is not NotImplemented and _is_decided(outcome):
                decisions.append(Decision(template if _formula(outcome) else f"not ({template})", operands))
            return outcome

        return call

    methods = [(torch.SymInt, name, f"{{}} {sign} {{}}") for name, sign in _COMPARISONS.items()]
    with ExitStack() as patches:
        for kind, name, template in [
            *methods,
            (torch.SymInt, "__bool__", "{} != 0"),
            (torch.SymBool, "__bool__", "{}"),
        ]:
            patches.enter_context(mock.patch.object(kind, name, watched(getattr(kind, name), template)))
        yield decisions


def guards(decisions: Sequence[Decision], net: Any, program: Any, examples: tuple[Any, Any]) -> Iterator[str]:
    """A decision is waived at a size of 1 if the result is the same there, as with a causal mask for one token."""
    nodes = zip(program.graph_signature.input_specs, program.graph.find_nodes(op="placeholder"), strict=True)
    inputs = [node.meta.get("val") for spec, node in nodes if spec.kind is InputKind.USER_INPUT]
    lengths = [size for x in inputs for size in getattr(x, "shape", [x]) if isinstance(size, torch.SymInt)]
    symbols = {symbol for size in lengths for symbol in size.node.expr.free_symbols}
    traced = {symbol: int(lengths[0].node.shape_env.backed_var_to_val[symbol]) for symbol in symbols}

    def fails_at_one(condition: str, symbol: Any) -> bool:
        sizes = SizeConverter()
        sizes.names.update({str(each): value for each, value in (traced | {symbol: 1}).items()})
        return not all(dims.nonnegative(a - b) for a, b in sizes.bounds(condition) or ())

    @cache
    def agrees_at_one(symbol: Any) -> bool:
        return _agrees(net, program, examples, inputs, traced | {symbol: 1})

    on_inputs = {each.text(): own for each in decisions if (own := each.symbols()) and own <= symbols}
    for condition, own in on_inputs.items():
        waived = sorted(f"{s} == 1" for s in own if fails_at_one(condition, s) and agrees_at_one(s))
        yield " or ".join([condition, *waived])


def _agrees(net: Any, program: Any, examples: tuple[Any, Any], inputs: Sequence[Any], sizes: dict[Any, int]) -> bool:
    """Whether the program gives what the module does, on the examples cut down to `sizes`."""
    noise = torch.Generator().manual_seed(0)

    def cut(example: Any, stand_in: Any) -> Any:
        def value(size: Any) -> int:
            return size if isinstance(size, int) else int(size.node.expr.subs(sizes))

        if not isinstance(example, torch.Tensor):
            return value(stand_in) if isinstance(stand_in, torch.SymInt) else example
        part = example[tuple(slice(value(size)) for size in stand_in.shape)]
        # Examples are often all zeros, on which different branches give the same.
        return part + torch.rand(part.shape, generator=noise).to(part) if part.is_floating_point() else part

    def results(module: Any, arguments: tuple[Any, Any]) -> Any:
        state = {name: buffer.clone() for name, buffer in module.named_buffers()}
        args, kwargs = pytree.tree_map_only(torch.Tensor, torch.clone, arguments)
        return pytree.tree_leaves(torch.func.functional_call(module, state, args, kwargs))

    leaves, structure = pytree.tree_flatten(examples)
    try:
        with torch.no_grad():
            arguments = pytree.tree_unflatten(list(map(cut, leaves, inputs)), structure)
            torch.testing.assert_close(results(program.module(), arguments), results(net, arguments))
    except Exception:  # Whatever either raises, they do not agree.
        return False
    return True
