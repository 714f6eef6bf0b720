"""TVM's handle on the kernels that this process has compiled."""

from baton.compiler.native import cache


class TECompiler:
    def clear(self) -> None:
        cache.clear_memory()


def get() -> TECompiler:
    return TECompiler()
