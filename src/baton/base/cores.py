"""The machine model: what one core of each microarchitecture can do in a cycle.

The figures are from the makers' optimization guides, and only have to rank the ways to compute a layer. They steer
the compiler and are never stored.
"""

from dataclasses import dataclass

# Code asks for these features alone, so that it runs on every CPU that has them, not only on the one that built it.
X86_V2 = ("sse3", "ssse3", "sse4.1", "sse4.2", "popcnt")
X86_V3 = (*X86_V2, "avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt")
X86_V4 = (*X86_V3, "avx512f", "avx512bw", "avx512dq", "avx512vl")
NEON = ("neon",)
_AVX, _AVX_VNNI, _AVX512_VNNI = (*X86_V2, "avx"), (*X86_V3, "avxvnni"), (*X86_V4, "avx512vnni")
_DOTPROD, _I8MM = (*NEON, "dotprod"), (*NEON, "dotprod", "i8mm")


@dataclass(frozen=True)
class Core:
    features: tuple[str, ...]  # With its dot-product instructions.
    port_bytes: int  # A wider vector takes a port for several cycles.
    fma_ports: int
    add_ports: int  # Those that can add floats while all the others multiply.
    fma_latency: int
    loads: int  # Of vectors, or of scalars that are broadcast, in a cycle.
    l1_kib: int
    l2_kib: int  # Its share, where a cluster has one.
    bandwidth: int  # The bytes a cycle that one of several busy cores gets from memory.


# By LLVM's names. The generic ones stand for a typical core with their features; the first is the default.
# fmt: off
_X86 = {
    #                                                       port  fma  add  latency  loads  L1    L2  bandwidth
    "x86-64":                                 Core((),            16,   1,   1,       4,     2, 32,  512,  4),
    "x86-64-v2 nehalem westmere":             Core(X86_V2,        16,   1,   1,       4,     2, 32,  256,  4),
    "x86-64-v3 core-avx2":                    Core(X86_V3,        32,   2,   0,       4,     2, 32,  512,  4),
    "x86-64-v4":                              Core(X86_V4,        64,   2,   0,       4,     2, 32, 1024,  4),
    "znver1":                                 Core(X86_V3,        16,   2,   2,       5,     1, 32,  512,  4),
    "znver2":                                 Core(X86_V3,        32,   2,   2,       5,     2, 32,  512,  4),
    "znver3":                                 Core(X86_V3,        32,   2,   2,       4,     2, 32,  512,  4),
    "znver4":                                 Core(_AVX512_VNNI,  32,   2,   2,       4,     2, 32, 1024,  4),
    "znver5":                                 Core(_AVX512_VNNI,  64,   2,   2,       4,     2, 48, 1024,  6),
    "silvermont goldmont tremont":            Core(X86_V2,        16,   1,   1,       4,     1, 24,  512,  2),
    "sandybridge ivybridge":                  Core(_AVX,          32,   1,   1,       5,     2, 32,  256,  4),
    "haswell broadwell":                      Core(X86_V3,        32,   2,   0,       5,     2, 32,  256,  4),
    "skylake":                                Core(X86_V3,        32,   2,   0,       4,     2, 32,  256,  4),
    "icelake-client rocketlake":              Core(_AVX512_VNNI,  32,   2,   0,       4,     2, 48,  512,  4),
    "tigerlake":                              Core(_AVX512_VNNI,  32,   2,   0,       4,     2, 48, 1280,  4),
    "alderlake":                              Core(_AVX_VNNI,     32,   2,   1,       4,     3, 48, 1280,  5),
    "raptorlake meteorlake":                  Core(_AVX_VNNI,     32,   2,   1,       4,     3, 48, 2048,  5),
    "arrowlake arrowlake-s lunarlake":        Core(_AVX_VNNI,     32,   2,   2,       4,     3, 48, 2560,  5),
    "sierraforest":                           Core(_AVX_VNNI,     16,   2,   0,       4,     1, 32, 1024,  3),
    "skylake-avx512":                         Core(X86_V4,        64,   2,   0,       4,     2, 32, 1024,  4),
    "cascadelake cooperlake":                 Core(_AVX512_VNNI,  64,   2,   0,       4,     2, 32, 1024,  4),
    "icelake-server":                         Core(_AVX512_VNNI,  64,   2,   0,       4,     2, 48, 1280,  4),
    "sapphirerapids emeraldrapids":           Core(_AVX512_VNNI,  64,   2,   0,       4,     2, 48, 2048,  4),
    "graniterapids":                          Core(_AVX512_VNNI,  64,   2,   0,       4,     2, 48, 2048,  4),
}
_AARCH64 = {
    "generic":                                Core(NEON,          16,   2,   0,       4,     2, 32,  512,  4),
    "cortex-a53":                             Core(NEON,           8,   2,   0,       8,     1, 32,  128,  1),
    "cortex-a57 cortex-a72":                  Core(NEON,           8,   2,   0,       7,     1, 32,  256,  2),
    "cortex-a55":                             Core(_DOTPROD,       8,   2,   0,       4,     1, 32,  128,  2),
    "cortex-a76 cortex-a78":                  Core(_DOTPROD,      16,   2,   0,       4,     2, 64,  512,  3),
    "neoverse-n1":                            Core(_DOTPROD,      16,   2,   0,       4,     2, 64, 1024,  6),
    "neoverse-n2":                            Core(_I8MM,         16,   2,   0,       4,     3, 64, 1024,  6),
    "neoverse-v1":                            Core(_I8MM,         16,   4,   0,       4,     3, 64, 1024,  8),
    "neoverse-v2":                            Core(_I8MM,         16,   4,   0,       4,     3, 64, 2048,  8),
    "apple-m1 apple-a14":                     Core(_DOTPROD,      16,   4,   0,       4,     3, 128, 3072, 8),
    "apple-m2 apple-m3 apple-m4 apple-m5":    Core(_I8MM,         16,   4,   0,       4,     3, 128, 4096, 8),
}
# fmt: on
# Microcontrollers take C. Those with no such features, and all others, take the plain kind.
CORTEX_M = {
    **dict.fromkeys(("cortex-m4", "cortex-m7", "cortex-m33", "cortex-m35p", "star-mc1"), ("dsp",)),
    **dict.fromkeys(("cortex-m52", "cortex-m55", "cortex-m85"), ("dsp", "mve")),
}
CORES = {
    arch: {name: core for names, core in table.items() for name in names.split()}
    for arch, table in {"x86_64": _X86, "aarch64": _AARCH64}.items()
}


def core(arch: str, name: str, features: tuple[str, ...]) -> Core:
    """The core of that name. One that is unknown, or that was given wider vectors, goes by its features."""
    cores = CORES.get(arch, CORES["aarch64"])
    if name in cores and all(wide in cores[name].features for wide in ("avx2", "avx512f") if wide in features):
        return cores[name]
    generic = "x86-64-v4" if "avx512f" in features else "x86-64-v3" if "avx2" in features else next(iter(cores))
    return cores[generic]
