"""Vectors in C: Helium's where the compiler has them, and elsewhere arrays in structs.

There are two kinds: four integers, each widened to 32 bits, and sixteen int8. All else is taken apart into lanes.
"""

from collections.abc import Callable, Sequence
from string import ascii_lowercase

from baton.base import dtypes
from baton.compiler.codegen.c.blocks import INDENT
from baton.compiler.codegen.c.dsp import SPARE_HELPERS, either
from baton.compiler.codegen.c.lanes import Scalarizer, is_word
from baton.compiler.codegen.c.support import Support
from baton.compiler.codegen.c.text import Operand, call, fits, limits, suffix
from baton.ir import loops
from baton.ir.loops import Apply, Block, Expr, Stmt, dsp
from baton.ir.loops.expr import COMPARISONS

_HELIUM = "BATON_HELIUM"
_TYPES = f"""\
/* Whether to use Helium. Plain C gives the same bits. */
#if defined(__ARM_FEATURE_MVE) && !defined(__ARM_BIG_ENDIAN)
#include <arm_mve.h>
#define {_HELIUM} 1
#else
#define {_HELIUM} 0
#if defined(__ARM_ARCH_8M_MAIN__) && defined(__SOFTFP__) && !defined(__clang__)
#pragma message "This model was planned for Helium, and is far slower without it. Add -mfloat-abi=hard or softfp."
#endif
typedef struct {{ int32_t lane[4]; }} int32x4_t;
typedef struct {{ int8_t lane[16]; }} int8x16_t;
#endif
{SPARE_HELPERS}"""
_WORDS, _BYTES = "int32x4", "int8x16"
_LANES = {_WORDS: (4, "int32"), _BYTES: (16, "int8")}
# What each element type is loaded and stored with, from a pointer `a`.
_MEMORY = {
    (_WORDS, "int32"): ("vldrwq_s32(a)", "vstrwq_s32(a, b)"),
    (_WORDS, "int16"): ("vldrhq_s32(a)", "vstrhq_s32(a, b)"),
    (_WORDS, "int8"): ("vldrbq_s32(a)", "vstrbq_s32(a, b)"),
    (_WORDS, "uint8"): ("vreinterpretq_s32_u32(vldrbq_u32(a))", "vstrbq_u32(a, vreinterpretq_u32_s32(b))"),
    (_BYTES, "int8"): ("vldrbq_s8(a)", "vstrbq_s8(a, b)"),
}
# These hold for narrow integers in wide lanes too.
_ANY_WIDTH = {"min": "vminq", "max": "vmaxq", "and": "vandq", "or": "vorrq", "xor": "veorq"}
_ON_INT32 = {
    **{operation: f"v{operation}q_s32(a, b)" for operation in ("add", "sub", "mul")},
    "bounded_add": "vaddq_s32(a, b)",
    "high_product": "vqdmulhq_s32(a, b)",
    "rounded_high_product": "vqrdmulhq_s32(a, b)",
    "rounded_shift": "vaddq_s32(vrshlq_s32(a, b), c)",
}
_BY_SCALAR = {"shl": "vshlq_r_s32(a, b & 31)", "shr": "vshlq_r_s32(a, -(b & 31))"}
_SELECTS = {f"select_{comparison}": f"vpselq_s32(c, d, vcmp{comparison}q_s32(a, b))" for comparison in COMPARISONS}


def vector_type(dtype: str, lanes: int) -> str | None:
    kind = _WORDS if lanes == 4 else f"{dtype}x{lanes}"
    return kind if (kind, dtype) in _MEMORY else None


def legalize(body: Block) -> Block:
    """As `scalarize`, except for what Helium has an instruction for."""
    return _Legalizer().block(body)


class _Legalizer(Scalarizer):
    def __init__(self) -> None:
        super().__init__()
        self._vectors: dict[tuple[Expr, int], Expr] = {}

    def _statement(self, statement: Stmt) -> Block:
        match statement:
            case loops.Assign(variable=variable) if vector_type(variable.dtype, variable.lanes):
                return [loops.Assign(variable, self._vector(statement.value, variable.lanes))]
            case loops.Store(buffer, offset, value, lanes, None) if vector_type(buffer.dtype, lanes):
                if isinstance(value, Apply) and value.operation == "cast" and vector_type(value.args[0].dtype, lanes):
                    value = value.args[0]  # A store narrows.
                if not is_word(value) and (value.lanes == 1 or _is_native(value)):
                    return [loops.Store(buffer, offset, self._vector(value, lanes), lanes)]
        return super()._statement(statement)

    def _compute(self, expr: Expr, lane: int) -> Expr:
        match expr:
            case loops.Var() if vector_type(expr.dtype, expr.lanes):
                return Apply(expr.dtype, 1, "lane", (expr, loops.const(lane, "int32")))
            case Apply(operation="dot_bytes", args=[vector, words, total]):
                return dsp.dot_bytes(self._vector(vector, 16), self._vector(words, 4), self._lane(total, 0))
        return super()._compute(expr, lane)

    def _vector(self, expr: Expr, lanes: int) -> Expr:
        if (expr, lanes) not in self._vectors:
            self._vectors[expr, lanes] = self._whole(expr, lanes)
        return self._vectors[expr, lanes]

    def _whole(self, expr: Expr, lanes: int) -> Expr:
        if expr.lanes == 1:
            return Apply(expr.dtype, lanes, "broadcast", (self._lane(expr, 0),))
        if not _is_native(expr):
            return Apply(expr.dtype, lanes, "from_lanes", tuple(self._lane(expr, lane) for lane in range(lanes)))
        if not isinstance(expr, Apply):
            return expr
        if expr.operation.startswith("saturate_"):
            return self._vector(dsp.clipped(expr.args[0], expr.dtype), lanes)
        if expr.operation == "select" and isinstance(test := expr.args[0], Apply):
            operands = tuple(self._vector(x, lanes) for x in (*test.args, *expr.args[1:]))
            return Apply(expr.dtype, lanes, f"select_{test.operation}", operands)
        first = self._vector(expr.args[0], lanes)
        rest = (self._lane(x, 0) if expr.operation in _BY_SCALAR else self._vector(x, lanes) for x in expr.args[1:])
        if expr.operation == "cast" and fits(limits(expr.args[0].dtype), expr.dtype):
            return first
        if expr.operation == "cast":
            spare = loops.const(32 - 8 * dtypes.itemsize(expr.dtype), "int32")
            if expr.dtype in dtypes.UNSIGNED:
                return Apply("int32", lanes, "and", (first, self._vector(loops.const(255, "int32"), lanes)))
            return Apply("int32", lanes, "shr", (Apply("int32", lanes, "shl", (first, spare)), spare))
        return Apply(expr.dtype, lanes, expr.operation, (first, *rest))


def _is_native(expr: Expr) -> bool:
    """Whether the root of `expr` can be computed as a vector."""
    if not vector_type(expr.dtype, expr.lanes):
        return False
    match expr:
        case loops.Var() | loops.Load(mask=None):
            return True
        case Apply(operation="select", args=[Apply(operation=test, args=[compared, _]), _, _]) if expr.lanes == 4:
            return test in COMPARISONS and compared.dtype in dsp.IN_LANES
        case Apply(operation=operation, args=args) if all(vector_type(arg.dtype, expr.lanes) for arg in args):
            if operation in _ANY_WIDTH or operation == "cast" or operation.startswith("saturate_"):
                return True
            is_known = operation in _ON_INT32 or (operation in _BY_SCALAR and args[1].lanes == 1)
            return is_known and expr.dtype == "int32"
    return False


class Vectors:
    """Calls of functions on vectors. `scalar` computes an operation for one lane."""

    def __init__(self, support: Support, scalar: Callable[[str, list[Operand], str], Operand]) -> None:
        self._support, self._scalar = support, scalar

    def _call(
        self, name: str, gives: str, parameters: Sequence[str], fast: str, portable: Sequence[str], args: list[Operand]
    ) -> Operand:
        """The `parameters` are types, for `a`, `b` and so on."""
        declared = ", ".join(f"{type_}{letter}" for type_, letter in zip(parameters, ascii_lowercase, strict=False))
        macro, returns = self._support.define(_HELIUM, _TYPES), "void" if gives == "void" else f"{gives}_t"
        body = either(macro, [f"{'return ' * (gives != 'void')}{fast};"], [INDENT + line for line in portable])
        return call(self._support.function(name, returns, declared, body), args, gives)

    def load(self, dtype: str, lanes: int, element: str) -> Operand:
        kind, pointer = str(vector_type(dtype, lanes)), f"const {self._support.pointee(dtype)} *"
        fast, args = _MEMORY[kind, dtype][0], [Operand(f"&{element}", dtype)]
        return self._call(f"load_{suffix(dtype)}x{lanes}", kind, [pointer], fast, _each_lane(kind, "a[i]"), args)

    def store(self, dtype: str, element: str, value: Operand) -> str:
        lanes, parameters = _LANES[value.dtype][0], [f"{self._support.pointee(dtype)} *", f"{value.dtype}_t "]
        portable = [f"for (int i = 0; i < {lanes}; i++)", f"{INDENT}a[i] = ({dtype}_t)b.lane[i];"]
        fast, args = _MEMORY[value.dtype, dtype][1], [Operand(f"&{element}", dtype), value]
        return f"{self._call(f'store_{suffix(dtype)}x{lanes}', 'void', parameters, fast, portable, args)};"

    def apply(self, expr: Apply, args: list[Operand]) -> Operand:
        operation, kind = expr.operation, vector_type(expr.dtype, expr.lanes) or args[0].dtype
        lanes, dtype = _LANES[kind]
        letters, tag = ascii_lowercase[: len(args)], suffix(dtype).replace("i", "s")
        name = f"{operation}_{suffix(dtype)}x{lanes}"
        parameters = [f"{arg.dtype if arg.dtype in _LANES else dtype}_t " for arg in args]
        match operation:
            case "lane":  # The intrinsic takes only a literal.
                number = args[1].constant
                fast, portable = f"vgetq_lane_{tag}(a, {number})", [f"return a.lane[{number}];"]
                wide = self._call(name.replace("_", f"{number}_"), dtype, parameters[:1], fast, portable, args[:1])
                return Operand(wide.text, expr.dtype)
            case "dot_bytes":
                fast = "vmladavaq_s8(c, a, vreinterpretq_s8_s32(b))"
                term = "(uint32_t)(a.lane[i] * (int8_t)(b.lane[i / 4] >> i % 4 * 8))"
                portable = [
                    "for (int i = 0; i < 16; i++)",
                    f"{INDENT}c = (int32_t)((uint32_t)c + {term});",
                    "return c;",
                ]
                return self._call(operation, "int32", [*parameters[:2], "int32_t "], fast, portable, args)
            case "broadcast":
                fast, portable = f"vdupq_n_{tag}(a)", _each_lane(kind, "a")
            case "from_lanes":
                fast, portable = f"vdupq_n_{tag}(a)", [f"return ({kind}_t){{{{{', '.join(letters)}}}}};"]
                for number, letter in enumerate(letters[1:], 1):
                    fast = f"vsetq_lane_{tag}({letter}, {fast}, {number})"
            case _:
                fast = (_ON_INT32 | _BY_SCALAR | _SELECTS).get(operation) or f"{_ANY_WIDTH[operation]}_{tag}(a, b)"
                texts = (x + ".lane[i]" * (arg.dtype in _LANES) for x, arg in zip(letters, args, strict=True))
                operands = [Operand(text, dtype) for text in texts]
                if operation in _SELECTS:
                    operation, _, comparison = operation.partition("_")
                    operands[:2] = [self._scalar(comparison, operands[:2], "bool")]
                portable = _each_lane(kind, self._scalar(operation, operands, dtype).text)
        return self._call(name, kind, parameters, fast, portable, args)


def _each_lane(kind: str, value: str) -> list[str]:
    loop = f"for (int i = 0; i < {_LANES[kind][0]}; i++)"
    return [f"{kind}_t result;", loop, f"{INDENT}result.lane[i] = {value};", "return result;"]
