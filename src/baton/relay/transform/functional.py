"""Passes over the functional language: folding, fusion, normal forms, inlining and partial evaluation."""

from collections.abc import Callable, Iterable

from baton import ir
from baton.base.errors import BatonError
from baton.compiler.passes import fuse
from baton.compiler.passes.a_normal_form import to_a_normal_form
from baton.compiler.passes.bindings import map_own_functions
from baton.compiler.passes.call_graph import remove_unused_functions, unused_name
from baton.compiler.passes.common_subexpressions import eliminate_common_subexpressions
from baton.compiler.passes.dead_code import eliminate_dead_code
from baton.compiler.passes.effects import Effects
from baton.compiler.passes.eta_expand import eta_expand
from baton.compiler.passes.fold_constants import fold_program
from baton.compiler.passes.graph_normal_form import to_graph_normal_form
from baton.compiler.passes.partial_evaluation import partially_evaluate
from baton.ir import Expr, Function, IRModule
from baton.relay.passes import continuations
from baton.relay.passes.basic_blocks import to_basic_block_normal_form
from baton.relay.passes.defuse import defuse
from baton.relay.passes.inline_globals import inline_globals
from baton.relay.passes.lambda_lift import lift_lambdas
from baton.relay.passes.lower_qnn import as_configured
from baton.relay.transform.manager import ModulePass, Pass, PassContext, PassInfo, on_functions, on_module

__all__ = [
    "DeadCodeElimination",
    "DefuseOps",
    "EliminateCommonSubexpr",
    "EtaExpand",
    "FoldConstant",
    "FoldConstantExpr",
    "FuseOps",
    "Inline",
    "LambdaLift",
    "PartialEvaluate",
    "RemoveUnusedFunctions",
    "ToANormalForm",
    "ToANormalFormExpr",
    "ToBasicBlockNormalForm",
    "ToCPS",
    "ToGraphNormalForm",
    "to_cps",
    "un_cps",
]


def _minding_effects(name: str, change: Callable[[Function, Effects], Expr]) -> Pass:
    def run(module: IRModule) -> IRModule:
        effects = Effects(module)
        return map_own_functions(module, lambda function: change(function, effects))

    return on_module(name, 1, run)


def FoldConstant(fold_qnn: bool = False) -> Pass:
    """Compute what depends only on constants and on known shapes. Quantized operators stay unless `fold_qnn`."""
    return on_functions("FoldConstant", 2, lambda function, _: FoldConstantExpr(function, None, fold_qnn))


def FoldConstantExpr(expr: Expr, mod: IRModule | None = None, fold_qnn: bool = False) -> Expr:
    """`FoldConstant` for one expression, which may have free variables and need not have a type."""
    return fold_program(as_configured(expr) if fold_qnn else expr, fold_qnn=fold_qnn)


def EliminateCommonSubexpr(fskip: Callable[[Expr], object] | None = None) -> Pass:
    """Compute equal calls of an operator once, except those for which `fskip` is true."""
    return on_functions("EliminateCommonSubexpr", 3, lambda f, _: eliminate_common_subexpressions(f, fskip))


def DeadCodeElimination(inline_once: bool = False, ignore_impurity: bool = False) -> Pass:
    """Drop the lets that nothing needs; with `ignore_impurity`, also those that are there only for their effect."""
    return _minding_effects(
        "DeadCodeElimination",
        lambda f, effects: eliminate_dead_code(f, None if ignore_impurity else effects, inline_once=inline_once),
    )


def RemoveUnusedFunctions(entry_functions: Iterable[str] | None = None) -> Pass:
    """Drop the global functions that `entry_functions`, or else `main`, do not reach."""
    entries = ["main"] if entry_functions is None else entry_functions
    names = [entries] if isinstance(entries, str) else list(entries)
    return ModulePass(lambda module, _: remove_unused_functions(module, names), PassInfo(1, "RemoveUnusedFunctions"))


def FuseOps(fuse_opt_level: int = -1) -> Pass:
    """Group operators into calls of `Primitive` functions. At level 0 each is alone; -1 takes the context's level.

    The option `relay.FuseOps.max_depth` limits how many operators a group has.
    """

    def run(function: Function, _: IRModule) -> Expr:
        context = PassContext.current()
        level = context.opt_level if fuse_opt_level == -1 else fuse_opt_level
        largest = int(context.config.get("relay.FuseOps.max_depth", fuse.LARGEST_GROUP))
        if largest < 1:
            raise BatonError(f"relay.FuseOps.max_depth is {largest}, and a group has at least one operator")
        return fuse.fuse(function, largest if level > 0 else 1)

    return on_functions("FuseOps", 0, run)


def DefuseOps() -> Pass:
    """The inverse of `FuseOps`."""
    return on_functions("DefuseOps", 3, lambda function, _: defuse(function))


def ToANormalForm() -> Pass:
    """Bind every value by a let, operands first and from left to right."""
    return on_module("ToANormalForm", 1, lambda module: map_own_functions(module, to_a_normal_form))


def ToANormalFormExpr(e: Expr) -> Expr:
    """`ToANormalForm` for one expression, which may have free variables and need not have a type."""
    return to_a_normal_form(e)


def ToBasicBlockNormalForm() -> Pass:
    """Bind by a let each computation that several branches or functions share."""
    return _minding_effects("ToBasicBlockNormalForm", to_basic_block_normal_form)


def ToGraphNormalForm() -> Pass:
    """Replace lets by shared nodes. Those that order effects or name a recursive function stay."""
    return _minding_effects("ToGraphNormalForm", to_graph_normal_form)


def Inline() -> Pass:
    """Inline the global functions that have the attribute `Inline`."""
    return ModulePass(lambda module, _: inline_globals(module), PassInfo(1, "InlineGlobals"))


def LambdaLift() -> Pass:
    """Make every local function a global one."""
    return on_module("LambdaLift", 1, lift_lambdas)


def EtaExpand(expand_constructor: bool = False, expand_global_var: bool = False) -> Pass:
    """Wrap the constructors, or the globals, that are used as values in functions that call them."""

    def run(module: IRModule) -> IRModule:
        return map_own_functions(
            module, lambda f: eta_expand(f, module, constructors=expand_constructor, global_vars=expand_global_var)
        )

    return on_module("EtaExpand", 1, run)


def PartialEvaluate() -> Pass:
    """Run the program as far as it goes without its inputs. `DeadCodeElimination` tidies what is left."""
    return on_module("PartialEval", 1, partially_evaluate)


def to_cps(func: Function, mod: IRModule | None = None) -> Function:
    """`func` in continuation-passing style. As in Relay, `mod` gains the converted form of each global that it uses."""
    scratch = mod.clone() if mod else IRModule()
    scratch[name := unused_name(scratch, "converted")] = func
    scratch = ir.infer_types(scratch).clone()
    known = set(scratch.functions)
    result = continuations.to_cps(scratch[name], scratch)
    for added in scratch.functions:
        if mod and added not in known:
            mod[added] = scratch[added]
    return result


ToCPS = to_cps


def un_cps(func: Function) -> Function:
    """A function in direct style for one that `to_cps` made."""
    return continuations.un_cps(func)
