"""Which global functions refer to which."""

from collections import Counter

from baton import ir
from baton.ir import GlobalVar, IRModule

__all__ = ["CallGraph"]


class CallGraph:
    def __init__(self, module: IRModule) -> None:
        self.module = module
        self._references = {
            name: Counter(part for node in ir.post_order(f) for part in node.children if isinstance(part, GlobalVar))
            for name, f in module.functions.items()
        }

    def _name(self, var: str | GlobalVar) -> GlobalVar:
        return self.module.get_global_var(var if isinstance(var, str) else var.name_hint)

    def ref_count(self, var: str | GlobalVar) -> int:
        """How many references there are to `var`."""
        return sum(references[self._name(var)] for references in self._references.values())

    def global_call_count(self, var: str | GlobalVar) -> int:
        """How many references to globals `var` makes."""
        return self._references[self._name(var)].total()

    def is_recursive(self, var: str | GlobalVar) -> bool:
        """Whether `var` can reach itself."""
        pending, reached = [self._name(var)], set[GlobalVar]()
        while pending:
            new = self._references[pending.pop()].keys() - reached
            reached |= new
            pending += new
        return self._name(var) in reached

    def print_var(self, var: str | GlobalVar) -> str:
        callees = ", ".join(f"@{callee.name_hint}" for callee in self._references[self._name(var)])
        return f"@{self._name(var).name_hint} has {self.ref_count(var)} references, and calls {callees or 'nothing'}"

    def __str__(self) -> str:
        return "\n".join(map(self.print_var, self._references))
