"""From a module to a compiled model: the pass list, lowering, the memory plan and the kernel cache."""

from baton.compiler.driver import compile

__all__ = ["compile"]
