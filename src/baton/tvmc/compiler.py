"""The third step."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from baton import relay
from baton.base import files
from baton.base.errors import ArgumentError, UnsupportedError
from baton.base.precision import as_keywords
from baton.compiler.options import scope
from baton.compiler.tuned import applying
from baton.export.shared import library as shared
from baton.relay.backend import Executor, Runtime
from baton.relay.backend.aot import export_model_library_format
from baton.relay.backend.dumps import dumps
from baton.relay.backend.preparation import current_precision, for_compiler, prepare
from baton.te import targets
from baton.te.ignored import warn_ignored
from baton.tvmc.model import TVMCModel, TVMCPackage
from baton.tvmc.target import resolve


def compile_model(
    tvmc_model: TVMCModel,
    target: Any,
    opt_level: int = 3,
    executor: Executor | None = None,
    runtime: Runtime | None = None,
    tuning_records: files.PathLike | None = None,
    package_path: files.PathLike | None = None,
    cross: str | None = None,
    cross_options: str | None = None,
    output_format: str = "so",
    dump_code: str | Sequence[str] | None = None,
    *,
    target_host: Any = None,
    disabled_pass: Iterable[str] | None = None,
    pass_context_configs: Iterable[str] | None = None,
    additional_target_options: Mapping[str, Mapping[str, Any]] | None = None,
    use_vm: bool = False,
    mod_name: str = "default",
    workspace_pools: None = None,
    instruments: Sequence[Any] | None = None,
    desired_layout: str | Sequence[str] | None = None,
    desired_layout_ops: Sequence[str] | None = None,
    mixed_precision: bool = False,
) -> TVMCPackage:
    """Write a package for `run`; or, if `package_path` ends in ".so", a shared library, which `cross` links.

    With `output_format="mlf"` it is a Model Library Format archive, for the target "c" and the executor "aot".
    `dump_code` names what to write beside it, among "relay", "ll", "asm" and "c". Without `tuning_records`, those
    that `tune` left with the model apply.
    """
    if output_format not in ("so", "mlf"):
        raise ArgumentError(f'the output format is "so" or "mlf", not {output_format!r}')
    if workspace_pools:
        raise UnsupportedError("Baton plans its own memory, and does not take memory pools")
    warn_ignored("the package is for the graph executor, which also runs control flow and open shapes", use_vm=use_vm)
    warn_ignored(
        "Baton chooses its own passes and layouts",
        disabled_pass=disabled_pass,
        pass_context_configs=pass_context_configs,
        desired_layout=desired_layout,
        desired_layout_ops=desired_layout_ops,
    )
    target = resolve(target, additional_target_options)
    targets.check_host(target, target_host)
    if tuning_records is None and Path(own := tvmc_model.default_tuning_records_path()).exists():
        tuning_records = own
    path = Path(package_path or tvmc_model.default_package_path())
    config = {f"baton.{name}": value for name, value in as_keywords(current_precision()).items()}
    with (
        relay.transform.PassContext(opt_level, instruments=instruments, config=config),
        applying(tuning_records) as chooser,
        scope(chooser),
    ):
        module = prepare(tvmc_model.mod, tvmc_model.params)
        if mixed_precision:
            module = relay.transform.ToMixedPrecision()(module)
        listings = dumps(module, target, dump_code or (), path)
        if output_format == "so" and shared.names_library(path):
            shared.export_shared_library(
                for_compiler(module, target),
                path,
                targets.as_string(target),
                cross_compiler=cross,
                cross_compiler_options=cross_options or "",
                **as_keywords(current_precision()),
            )
        else:
            executor = executor or Executor("aot" if output_format == "mlf" else "graph")
            built = relay.build(module, target, executor=executor, runtime=runtime or "cpp", mod_name=mod_name)
            export_model_library_format(built, path) if output_format == "mlf" else built.export_library(path)
    files.write_together(listings)
    package = TVMCPackage(path)
    package._owner = tvmc_model
    return package
