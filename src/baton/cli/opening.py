"""From a command's arguments to a model and its inputs. The compiler is imported only if there is work for it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from baton.base import dims, files, target
from baton.base.dtypes import Array
from baton.base.errors import BatonError, FormatError, InputError
from baton.base.precision import Precision
from baton.cli import console, paths
from baton.cli.options import FillMode, Shapes, parse_state
from baton.export.model_cache import onnx_file
from baton.runtime import CompiledModel, load_compiled, storage
from baton.runtime.artifact import TensorSpec
from baton.runtime.coding import Coding
from baton.runtime.inputs import check_names, filled, missing_inputs, solve
from baton.runtime.model import program_of
from baton.runtime.session import given_inputs
from baton.runtime.storage import Compiled

if TYPE_CHECKING:
    from baton.compiler.options import Options
    from baton.ir import IRModule
    from baton.transforms.offload.calibration import Calibration


class Source(NamedTuple):
    """What a model was compiled from. For one that came from the cache, that is read only when it is wanted."""

    read: Callable[[], tuple[IRModule, Shapes]]
    options: Options
    threads: int | None

    @property
    def module(self) -> IRModule:
        return self.read()[0]

    def with_module(self, module: IRModule) -> Source:
        return self._replace(read=lambda: (module, self.read()[1]))

    def model(self) -> CompiledModel:
        """Compiled afresh."""
        return CompiledModel(compile_module(self.module, self.options, self.read()[1]), self.threads)


def compile_module(
    module: IRModule, options: Options, shapes: Shapes | None = None, calibration: Calibration | None = None
) -> Compiled:
    from baton.export.compiling import build_model

    with console.progress_bar() as progress:
        return build_model(module, options.telling(progress), shapes, calibration)


def write_module(module: IRModule, path: Path, machine: target.Target, calibration: Calibration | None = None) -> None:
    """Compiled for a .baton name, as text for .relay, and otherwise as JSON."""
    from baton.compiler.options import Options
    from baton.frontends.relay_json import save_json

    if path.suffix.lower() == ".baton":
        storage.write(compile_module(module, Options(machine), calibration=calibration), path)
        return
    text = module.astext() if path.suffix.lower() == ".relay" else save_json(module)
    with files.writing(path) as file:
        file.write(text.encode())


def read_calibration(path: Path | None) -> Calibration | None:
    if path is None:
        return None
    from baton.transforms.offload.calibration import Calibration

    return Calibration.load(path)


@contextmanager
def compiling(path: Path, target_name: str, precision: Precision, records: Path | None) -> Iterator[Options | None]:
    """The options with which to compile the model at `path`; None if it is compiled already."""
    machine = target.parse(target_name)
    if paths.is_compiled(path):
        given = {"--tuning-records": records, "--target": target_name != "llvm", "--precision": precision == "fast"}
        if option := next(filter(given.get, given), None):
            raise BatonError(f"{path} is already compiled; give {option} to `baton compile`")
        yield None
        return
    from baton.compiler.options import Options
    from baton.compiler.tuned import applying

    with applying(records) as chooser:
        yield Options(machine, precision).choosing(chooser)


def is_compiled(path: Path, params: Path | None, signature: str | None, state: list[str] | None = None) -> bool:
    if (compiled := paths.is_compiled(path)) and params:
        raise BatonError(f"{path} is already compiled, and holds its weights; give --params to `baton compile`")
    if compiled and (signature is not None or state):
        raise BatonError(f"{path} is already compiled; give --{'state' if state else 'signature'} to `baton compile`")
    return compiled


def load(
    path: Path,
    shapes: Shapes,
    params: Path | None,
    signature: str | None,
    examples: Shapes | None = None,
    state: list[str] | None = None,
) -> IRModule:
    from baton.frontends.loading import load_for
    from baton.frontends.state import declare_state

    if paths.is_compiled(path):
        raise FormatError(f"{path} is already compiled; give this command the model that it was made from")
    pairs = parse_state(state)  # The examples have no shapes for the state.
    return declare_state(load_for(path, shapes, None if pairs else examples, params, signature), pairs)


def offloaded(module: IRModule, backends: Sequence[str] | None) -> IRModule:
    """Partitioned among the `backends`, unless it is partitioned already."""
    from baton.compiler.vm.subgraphs import has_subgraphs

    if not backends or has_subgraphs(module):
        return module
    from baton.transforms.offload.partitioning.partition import partition

    return require_subgraphs(partition(module, backends), backends)


def require_subgraphs(module: IRModule, backends: Sequence[str]) -> IRModule:
    from baton.compiler.vm.subgraphs import has_subgraphs

    if not has_subgraphs(module):
        raise BatonError(f"no operator of this model goes to {' or '.join(backends)}; `baton partition` says why")
    return module


def sample_files(data: Path) -> list[Path]:
    from baton.transforms.offload.calibration.samples import files_in

    return files_in(data) if data.is_dir() else [data]


def open_with_inputs(
    path: Path,
    params: Path | None,
    signature: str | None,
    calls: Sequence[dict[str, Array]],
    shapes: Shapes,
    fill: FillMode | None,
    threads: int | None,
    options: Options | None,
    backends: Sequence[str] | None = None,
    state: list[str] | None = None,
) -> tuple[CompiledModel, list[dict[str, Array]], Source | None]:
    """A model that is not compiled yet is compiled for the shapes of its inputs, if all the `calls` agree on them."""
    given, *later = calls or [{}]
    if is_compiled(path, params, signature, state) or options is None:
        model, source = load_compiled(path, threads), None
    else:
        examples = {name: array.shape for name, array in given.items()}
        if any({name: array.shape for name, array in call.items()} != examples for call in later):
            examples = {}
        is_known = not fill and examples.keys() == given.keys()

        @cache
        def read() -> tuple[IRModule, Shapes]:
            module = offloaded(load(path, shapes, params, signature, examples if is_known else None, state), backends)
            return module, _to_fix(module, given, examples, shapes, fill, options, params)

        def build() -> Compiled:
            return compile_module(read()[0], options, read()[1])

        file = None if params or signature or backends or options.choosers else onnx_file(path)
        command = shapes, state, examples, list(given), bool(fill)
        built = file.compiled(build, options.target, options.precision, command=command) if file else build()
        model, source = CompiledModel(built, 1 if options.target.scalar else threads), Source(read, options, threads)
    specs = given_inputs(program_of(model))
    check_names(sorted(shapes) if fill else (), [spec.name for spec in program_of(model).inputs])
    calls, coding = [given, *later], program_of(model).coding
    return model, [call | _made_up(specs, call, shapes, fill, coding) if fill else call for call in calls], source


def _to_fix(
    module: IRModule,
    given: dict[str, Array],
    examples: Shapes,
    shapes: Shapes,
    fill: FillMode | None,
    options: Options,
    params: Path | None,
) -> Shapes:
    """The shapes of the inputs that the module leaves open, and the code need not."""
    from baton.ir.state import given_specs

    specs = given_specs(module)
    if not fill and (missing := [spec for spec in specs if spec.name not in given]):
        hint = "; weights may be given with --params" if given and not params else ""
        raise InputError(f"{missing_inputs(missing, given)}{hint}")
    if options.target.scalar and fill:  # C needs all its shapes, so the inputs that are made up come first.
        examples = {name: array.shape for name, array in (given | _made_up(specs, given, shapes, fill)).items()}
    return {spec.name: examples[spec.name] for spec in specs if examples.get(spec.name, spec.shape) != spec.shape}


def _made_up(
    specs: Sequence[TensorSpec],
    given: Mapping[str, Array],
    shapes: Shapes,
    fill: FillMode,
    coding: Coding | None = None,
) -> dict[str, Array]:
    known = shapes | {name: array.shape for name, array in given.items()}
    sized = [spec for spec in specs if spec.name in known]
    sizes = solve(sized, [known[spec.name] for spec in sized])
    if open_sizes := {size for spec in specs for size in spec.shape if isinstance(size, dims.Symbol)} - sizes.keys():
        console.note(f"Taking 1 for {', '.join(sorted(map(str, open_sizes)))}; --input-shapes sets other sizes.")
        sizes.update(dict.fromkeys(open_sizes, 1))
    if unnamed := [spec.name for spec in specs if spec.name not in known and dims.ANY in spec.shape]:
        console.note(f"Taking 1 for each ? in {', '.join(unnamed)}; --input-shapes sets other sizes.")
    random = np.random.default_rng(0)
    arrays = {
        spec.name: filled(spec, known.get(spec.name) or _shape(spec, sizes), fill, random)
        for spec in specs
        if spec.name not in given
    }
    if coding:
        words = np.array(coding.vocabulary or [""], object)
        arrays |= {name: words[arrays[name] % len(words), ...] for name in coding.inputs if name in arrays}
    return arrays


def _shape(spec: TensorSpec, sizes: Mapping[dims.Symbol, int]) -> tuple[int, ...]:
    return tuple(1 if size is dims.ANY else dims.evaluate(size, sizes) for size in spec.shape)
