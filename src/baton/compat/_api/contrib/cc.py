"""`tvm.contrib.cc`. Scripts give these to `export_library`, which needs no compiler."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from baton.base import files
from baton.base.errors import UnsupportedError
from baton.base.files import PathLike
from baton.export.c import toolchain
from baton.te.kernel_files import holds_kernel


def create_shared(
    output: PathLike,
    objects: str | Sequence[PathLike],
    options: Sequence[str] | None = None,
    cc: str | None = None,
    cwd: PathLike | None = None,
    ccache_env: object = None,
) -> None:
    """Link sources and object files into a shared library. Their paths, and its own, start from `cwd`.

    What a kernel's `save` wrote needs no linking: it becomes the library as it is, for `load_module`.
    """
    sources = [Path(cwd or "", name) for name in ([objects] if isinstance(objects, str) else objects)]
    if kernels := [source for source in sources if source.is_file() and holds_kernel(source)]:
        if len(sources) > 1:
            raise UnsupportedError(f"{kernels[0]} is a saved kernel, which cannot be linked with other files")
        files.write_together({Path(cwd or "", output): kernels[0].read_bytes()})
        return
    command = [*([cc] if cc else toolchain.compiler()), "-shared", "-fPIC"]
    toolchain.run(command, [*sources, *(options or ())], Path(cwd or "", output).absolute())


def cross_compiler(compile_func: str, options: Sequence[str] | None = None) -> Callable[..., None]:
    return partial(create_shared, options=options, cc=compile_func)
