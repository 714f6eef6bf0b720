"""The passes, in order, and the runner that dumps and verifies between them."""

import os
from collections.abc import Callable, Collection
from functools import partial
from itertools import count
from pathlib import Path

from baton import ir
from baton.base import dims, files
from baton.base.errors import BatonError
from baton.compiler.control import Arm, is_control
from baton.compiler.options import Options
from baton.compiler.passes.algorithms import choose_algorithms
from baton.compiler.passes.chain import chain_groups
from baton.compiler.passes.channels_last import choose_layouts, keep_planes
from baton.compiler.passes.common_subexpressions import eliminate_common_subexpressions
from baton.compiler.passes.expand import expand_composites
from baton.compiler.passes.fold_padding import fold_float_padding
from baton.compiler.passes.fold_scales import fold_scales
from baton.compiler.passes.fuse import fuse
from baton.compiler.passes.inline_masks import inline_masks
from baton.compiler.passes.integer_products import recognize_integer_products
from baton.compiler.passes.lift_attributes import lift_attributes
from baton.compiler.passes.merge_columns import merge_columns
from baton.compiler.passes.merge_products import merge_products
from baton.compiler.passes.narrow_means import narrow_means
from baton.compiler.passes.narrow_weights import narrow_weights, weight_dtypes
from baton.compiler.passes.recognize import recognize_layers
from baton.compiler.passes.regroup_products import regroup_products
from baton.compiler.passes.requantization import resolve_requantization
from baton.compiler.passes.simplify import simplify, simplify_shapes
from baton.compiler.passes.skip_widening import skip_widening
from baton.compiler.passes.tabulate import tabulate
from baton.compiler.passes.unread_rows import drop_unread_rows
from baton.compiler.passes.widen_halves import widen_halves
from baton.compiler.passes.widen_late import widen_late
from baton.compiler.passes.zero_points import separate_zero_points
from baton.ir import Call, Expr, Function
from baton.ir.signature import output_specs

Pass = Callable[[Expr], Expr]


def passes(options: Options, halves: Collection[str] = ()) -> tuple[Pass, ...]:
    """`halves` are the half types that the weights came in."""
    target = options.target
    return (
        partial(resolve_requantization, defaults=options.requantization),
        widen_halves,
        partial(skip_widening, target=target),
        partial(recognize_integer_products, target=target),
        expand_composites,
        simplify,
        eliminate_common_subexpressions,  # The patterns expect a value that is used twice to be one node.
        recognize_layers,
        narrow_means,
        fold_scales,
        fold_float_padding,
        partial(keep_planes, target=target),
        choose_layouts,
        drop_unread_rows,
        *([] if options.precision == "exact" else [regroup_products]),
        *([] if target.scalar else [merge_products]),
        partial(narrow_weights, options=options, halves=halves),
        partial(separate_zero_points, target=target),
        partial(choose_algorithms, options=options),
        lift_attributes,
        merge_columns,
        simplify_shapes,
        eliminate_common_subexpressions,
        tabulate,
        widen_late,
        inline_masks,
        partial(fuse, minimize_memory=target.scalar),
        partial(chain_groups, target=target),
    )


def optimize(main: Function, options: Options) -> Function:
    """`BATON_DUMP=folder` writes the graph after each pass that changes it; `BATON_VERIFY=1` checks its types."""
    return _optimize(main, options, os.environ.get("BATON_DUMP"))


def _optimize(main: Function, options: Options, folder: str | None) -> Function:
    for number, step in enumerate(passes(options, weight_dtypes(main.body))):
        name = getattr(step, "func", step).__name__
        before, main = main, Function(main.params, step(main.body), attrs=main.attrs)
        if folder and main.body is not before.body:
            Path(folder).mkdir(parents=True, exist_ok=True)
            with files.writing(Path(folder, f"{number:02}_{name}.relay")) as file:
                file.write(str(ir.IRModule({"main": main})).encode())
        if os.environ.get("BATON_VERIFY") == "1":
            _verify(before, main, name)
    nodes = ir.post_order(main.body, enter_functions=False)
    if not any(map(is_control, nodes)):
        return main
    done: dict[Expr, Expr] = {}
    numbers = count()
    for node in nodes:
        new = ir.rebuilt(node, done)
        if isinstance(new, Call) and is_control(new):
            arms = [
                Arm(_optimize(arm.function, options, folder and f"{folder}/arm_{next(numbers)}"), arm.exit)
                for arm in new.attrs.arms
            ]
            new = new.attrs.replace(arms=arms)(*new.args)
        done[node] = new
    return Function(main.params, done[main.body], attrs=main.attrs)


def _verify(before: Function, after: Function, name: str) -> None:
    old, new = output_specs(before), output_specs(ir.infer_types(ir.IRModule({"main": after}))["main"])
    for a, b in zip(old, new, strict=True):
        if a.dtype != b.dtype or len(a.shape) != len(b.shape) or not all(map(dims.same, a.shape, b.shape)):
            raise BatonError(f"the pass {name} changed output {a.name!r} from {a} to {b}")
