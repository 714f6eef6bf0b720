"""The instructions of Arm's DSP extension, as functions that fall back on plain C where a compiler lacks them."""

from collections.abc import Sequence

from baton.compiler.codegen.c.blocks import INDENT
from baton.compiler.codegen.c.support import Support
from baton.compiler.codegen.c.text import Operand, bits, call, element_type, suffix

DSP = "BATON_DSP"
SPARE_HELPERS = """\
#if defined(__clang__) && defined(__arm__)
#pragma clang diagnostic ignored "-Wunused-function" /* Some serve only the plain C. */
#endif"""
_HAS_DSP = f"""\
/* Whether to use the DSP extension, whose intrinsics came with GCC 10. Plain C gives the same bits. */
#if defined(__ARM_FEATURE_SIMD32) && !defined(__ARM_BIG_ENDIAN) && (defined(__clang__) || __GNUC__ >= 10)
#include <arm_acle.h>
#define {DSP} 1
#else
#define {DSP} 0
#endif
{SPARE_HELPERS}"""

_IN_ORDER = "BATON_IN_ORDER"
_KEEP_ORDER = f"""\
/* A register tile fits the registers only in the order in which it is written. */
#if defined(__GNUC__) && !defined(__clang__) && defined(__arm__) && defined(__OPTIMIZE__)
#define {_IN_ORDER} __attribute__((optimize("no-schedule-insns", "no-tree-ter")))
#else
#define {_IN_ORDER}
#endif"""


def in_order(support: Support) -> str:
    """The attribute of a kernel whose statements a compiler had better not move."""
    return support.define(_IN_ORDER, _KEEP_ORDER)


def _assembly(instruction: str, *inputs: str) -> list[str]:
    operands = ", ".join(f'"r"({value})' for value in inputs)
    return ["int32_t result;", f'__asm__("{instruction}" : "=r"(result) : {operands});', "return result;"]


# In terms of the operands a, b and c. ACLE has no name for three of them. In 32 bits, twice a multiplier is 2**32 too
# small, which adding `a` to the high word of the product makes up for.
_INSTRUCTIONS: dict[str, list[str]] = {
    "even_bytes": ["return __sxtb16(a);"],
    "odd_bytes": _assembly("sxtb16 %0, %1, ror #8", "a"),
    "dot_halves": ["return __smlad(a, b, c);"],
    **{f"fma_{halves}": [f"return __smla{halves}(a, b, c);"] for halves in ("bb", "bt", "tb", "tt")},
    "high_product": _assembly("smmla %0, %1, %2, %1", "a", "(uint32_t)b << 1"),
    "rounded_high_product": _assembly("smmlar %0, %1, %2, %1", "a", "(uint32_t)b << 1"),
    "rounded_shift": ["return ((a >> ~b) + (2 * c + 1)) >> 1;"],
    "saturate_int8": ["return (int8_t)__ssat(a, 8);"],
    "saturate_uint8": ["return (uint8_t)__usat(a, 8);"],
    "saturate_int16": ["return (int16_t)__ssat(a, 16);"],
}


def either(macro: str, fast: Sequence[str], portable: Sequence[str]) -> list[str]:
    """The body of a function. The lines of `portable` are indented already."""
    return [f"#if {macro}", *(INDENT + line for line in fast), "#else", *portable, "#endif"]


def with_instruction(support: Support, operation: str, portable: list[str]) -> list[str]:
    """The body of the function for `operation`."""
    if operation not in _INSTRUCTIONS:
        return portable
    return either(support.define(DSP, _HAS_DSP), _INSTRUCTIONS[operation], portable)


def load_word(support: Support, dtype: str, element: str) -> Operand:
    """The four bytes from `element` on, which need not be aligned."""
    width = bits(dtype)
    parts = " | ".join(f"(uint32_t)(uint{width}_t)a[{i}] << {i * width}" for i in range(32 // width))
    fast = ["int32_t word;", "__builtin_memcpy(&word, a, 4);", "return word;"]
    body = either(support.define(DSP, _HAS_DSP), fast, [f"{INDENT}return (int32_t)({parts});"])
    name = support.function(f"load_word_{suffix(dtype)}", "int32_t", f"const {support.pointee(dtype)} *a", body)
    return call(name, [Operand(f"&{element}", dtype)], "int32")


def store_word(support: Support, dtype: str, element: str, word: Operand) -> str:
    width = bits(dtype)
    parts = [f"{INDENT}a[{i}] = ({element_type(dtype)})(word >> {i * width});" for i in range(32 // width)]
    body = either(support.define(DSP, _HAS_DSP), ["__builtin_memcpy(a, &word, 4);"], parts)
    name = support.function(f"store_word_{suffix(dtype)}", "void", f"{support.pointee(dtype)} *a, int32_t word", body)
    return f"{name}(&{element}, {word});"
