"""Loading and running compiled models. Nothing here needs the compiler."""

from baton.runtime.model import CompiledModel, load_compiled

__all__ = ["CompiledModel", "load_compiled"]
