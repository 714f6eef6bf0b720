"""From a module to a compiled model: the pass list, lowering, the memory plan, bytecode and the kernel cache."""

from baton.compiler.models import compile

__all__ = ["compile"]
