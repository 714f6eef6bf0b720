"""Cutting a quantized `main` in three: the conversion of its inputs, the integer core, and that of its results."""

from collections.abc import Collection, Sequence

from baton import ir
from baton.base.errors import BatonError, UnsupportedError
from baton.compiler.passes.effects import Effects
from baton.compiler.passes.graph_normal_form import to_graph_normal_form
from baton.ir import Call, Constant, Expr, Function, GlobalVar, IRModule, TensorType, Tuple, TupleGetItem, Type, Var

_NAMES = ("quantize_inputs", "quantized_main", "dequantize_outputs")
_CONVERSIONS = ("multiply", "round", "clip", "cast", "annotation.stop_fusion")


class NotIntegralError(BatonError, AssertionError):
    """A model that was to be computed in integers alone has an operator on floats."""


def partition_conversions(module: IRModule, integers: Collection[str], *, fully_integral: bool) -> IRModule:
    """`integers` are the quantized element types. Floats between two of their tensors stay in the core."""
    main = module["main"]
    if taken := next((name for name in _NAMES if name in module), None):
        raise BatonError(f"the module already has a function named {taken}")
    body = to_graph_normal_form(main.body, Effects(main.body))
    nodes = ir.post_order(body)
    for node in nodes:
        if not (isinstance(node, Var | Constant | Tuple | TupleGetItem) or ir.is_operator_call(node)):
            kind = (
                "call of a function" if isinstance(node, Call | GlobalVar | Function) else type(node).__name__.lower()
            )
            raise UnsupportedError(f"partition_conversions takes a graph of operators, and main has a {kind}")
    stages = _stages(nodes, integers)
    if fully_integral:
        _require_integral(stages, integers)

    def crossing(stage: int) -> list[Expr]:
        """The values that are computed before `stage`, and used in it or later."""
        used = {child for node in stages if stages[node] >= stage for child in node.children} | {body}
        return [node for node in stages if stages[node] < stage and node in used]

    entering, leaving = crossing(1), crossing(2)
    inputs = [Var(f"input_{number}", node.checked_type) for number, node in enumerate(entering)]
    results = leaving[0] if len(leaving) == 1 else Tuple(leaving)
    outputs = Var("outputs", results.checked_type)
    fields = [outputs] if len(leaving) == 1 else [TupleGetItem(outputs, index) for index in range(len(leaving))]
    own = [Var(param.name_hint, param.checked_type) for param in main.params]
    functions = [
        Function(own, _with(Tuple(entering), main.params, own)),
        Function(inputs, _with(results, entering, inputs)),
        Function([outputs], _with(body, leaving, fields)),
    ]
    first, core, last = names = list(map(GlobalVar, _NAMES))
    result = module.clone()
    for name, function in zip(names, functions, strict=True):
        result[name] = function
    quantized = first(*main.params)
    result["main"] = main.with_body(last(core(*(TupleGetItem(quantized, index) for index in range(len(inputs))))))
    return ir.infer_types(result)


def _with(root: Expr, old: Sequence[Expr], new: Sequence[Expr]) -> Expr:
    return ir.substitute(root, dict(zip(old, new, strict=True)))


def _dtypes(type_: Type) -> set[str]:
    return {type_.dtype} if isinstance(type_, TensorType) else set().union(*map(_dtypes, type_.children))


def _stages(nodes: Sequence[Expr], integers: Collection[str]) -> dict[Expr, int]:
    """0, 1 or 2 for each node that depends on an input, operands first. The others go wherever they are used."""
    varying: dict[Expr, None] = {}
    for node in nodes:
        if isinstance(node, Var) or any(child in varying for child in node.children):
            varying[node] = None
    whole = {node for node in varying if not _dtypes(node.checked_type).isdisjoint(integers)}
    after, before = set[Expr](), set[Expr]()  # Those that depend on an integer, and those that one depends on.
    for node in varying:
        if any(child in whole or child in after for child in node.children):
            after.add(node)
    for node in reversed(varying):
        if node in whole or node in before:
            before.update(node.children)

    def stage(node: Expr) -> int:
        is_needed = node in whole or node in before
        if isinstance(node, Var) or (is_needed and node not in after):
            return 0
        return 2 if node in after and not is_needed else 1

    return {node: stage(node) for node in varying}


def _require_integral(stages: dict[Expr, int], integers: Collection[str]) -> None:
    for node, stage in stages.items():
        if not isinstance(node, Call):
            continue
        name = node.attrs.op.name
        if stage == 1:
            is_fine = all(_dtypes(each.checked_type) <= {*integers} for each in (node, *node.args) if each in stages)
        else:
            is_fine = name in _CONVERSIONS and all(arg not in stages for arg in node.args[1:])
        if not is_fine:
            place = f" at {node.span}" if node.span else ""
            raise NotIntegralError(
                f"{name}{place} stays in floating point, in {_NAMES[stage]}; "
                'partition_conversions="enabled" allows that'
            )
