"""What a machine can do: its instruction set, registers, caches and cores."""

import math
import re
import shlex
from dataclasses import dataclass, replace
from functools import cache

import llvmlite.binding as llvm

from baton.base import cores, dtypes, system
from baton.base.cores import CORES
from baton.base.errors import BatonError

_FEATURES = {"x86_64": cores.X86_V4, "aarch64": cores.NEON}
_DOT_PRODUCTS = {"x86_64": ("avxvnni", "avx512vnni"), "aarch64": ("dotprod", "i8mm")}  # Of integers.
# What LLVM takes a feature to imply. Baton's dot products need the whole of AVX-512 that came before them.
_BUILDS_ON = {
    "ssse3": ("sse3",),
    "sse4.1": ("ssse3",),
    "sse4.2": ("sse4.1",),
    "avx": ("sse4.2",),
    **dict.fromkeys(("avx2", "fma", "f16c"), ("avx",)),
    "avx512f": ("avx2", "fma", "f16c"),
    **dict.fromkeys(("avx512bw", "avx512dq", "avx512vl"), ("avx512f",)),
    "avxvnni": ("avx2",),
    "avx512vnni": ("avx512bw", "avx512dq", "avx512vl"),
    "dotprod": ("neon",),
    "i8mm": ("dotprod",),
    "mve": ("dsp",),
}

# What commands written for TVM carry, and Baton's code does not depend on. Anything else may be a slip.
_IDLE_OPTIONS = {"device", "keys", "libs", "link-params", "mabi", "mfloat-abi", "model", "num-cores", "opt-level"}
_IDLE_OPTIONS |= {"runtime", "system-lib", "tag"}
_IDLE_FEATURES = {
    "x86_64": "sse2?|movbe|aes|gfni|avx512(cd|vbmi2?|ifma|bitalg|vpopcntdq|bf16|fp16)|amx-.+",
    "aarch64": r"v[89](\.\d)?a|fp-armv8|(full)?fp16(fml)?|bf16|s[vm]e2?|crc|crypto|aes|sha[23]|lse|rcpc|rdm",
}


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str  # Whose timings guide instruction scheduling; `features` alone decide what may be used.
    features: tuple[str, ...]
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10
    line_bytes: int = 64

    @property
    def arch(self) -> str:
        return _arch(self.triple)

    @property
    def scalar(self) -> bool:
        """Whether the code is portable C, for a core that may have no vectors, no threads and little memory."""
        return self.triple == "c"

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512f" in self.features else 32 if "avx" in self.features else 16

    @property
    def registers(self) -> int:
        return 32 if "avx512f" in self.features or self.arch == "aarch64" else 16

    @property
    def converts_float16(self) -> bool:
        return not {"f16c", "neon"}.isdisjoint(self.features)

    @property
    def core(self) -> cores.Core:
        return cores.core(self.arch, self.cpu, self.features)

    @property
    def fma_cycles(self) -> float:
        """From the start of one multiply-add of whole vectors to that of the next."""
        return max(1, self.vector_bytes / self.core.port_bytes) / self.core.fma_ports

    def lanes(self, dtype: str) -> int:
        """How many values of `dtype` a kernel works on at once. Narrow types widen as soon as they are computed on."""
        return 1 if self.scalar else self.vector_bytes // max(4, dtypes.itemsize(dtype))


C = Target("c", "generic", ())


def _arch(triple: str) -> str:
    name = triple.partition("-")[0]
    return {"arm64": "aarch64", "amd64": "x86_64"}.get(name, name)


@cache
def host() -> Target:
    triple = system.linkable(llvm.get_process_triple())
    if _arch(triple) not in _FEATURES:
        raise BatonError(f"this machine is {_arch(triple)}; Baton generates code for {' and '.join(_FEATURES)}")
    present = system.arm_features() if _arch(triple) == "aarch64" else llvm.get_host_cpu_features()
    features = tuple(name for name in _known_features(_arch(triple)) if present.get(name))
    target = Target(triple, llvm.get_host_cpu_name(), features)
    l1_bytes = system.cache_bytes(1) or target.core.l1_kib << 10
    l2_bytes = system.cache_bytes(2) or target.core.l2_kib << 10
    return replace(target, l1_bytes=l1_bytes, l2_bytes=l2_bytes)


def parse(text: str) -> Target:
    """Read a target as TVM spells it: `llvm`, with optional `-mtriple=`, `-mcpu=` and `-mattr=`; or `c`, likewise."""
    try:
        kind, *flags = shlex.split(text)
    except ValueError:
        kind, flags = text, []
    options = {name.lstrip("-"): value for name, _, value in (flag.partition("=") for flag in flags)}
    if kind == "c" and all(flag.startswith("-") for flag in flags):
        return _for_c(options)
    if kind != "llvm":
        raise BatonError(f"unknown target {text!r}; use 'c' or 'llvm', optionally with -mtriple=, -mcpu= or -mattr=")
    if unknown := options.keys() - {"mtriple", "mcpu", "mattr", *_IDLE_OPTIONS}:
        raise BatonError(f"unknown target option -{min(unknown)}; the options are -mtriple, -mcpu and -mattr")
    target = host()
    triple = llvm.get_triple_parts(options["mtriple"]) if "mtriple" in options else None
    arch = _arch(options.get("mtriple", target.triple))
    if arch not in CORES:
        raise BatonError(f"unsupported architecture {arch!r}; Baton generates code for {' and '.join(CORES)}")
    cpu = options.get("mcpu", next(iter(CORES[arch])) if triple else "native")
    if cpu != "native" or arch != target.arch:
        if cpu not in CORES[arch]:
            raise BatonError(f"unknown {arch} CPU {cpu!r}; choose from {', '.join(CORES[arch])}")
        name = system.linkable(f"{arch}-{triple.Vendor}-{triple.OS}-{triple.Env}") if triple else target.triple
        core = CORES[arch][cpu]
        target = Target(name, cpu, core.features, core.l1_kib << 10, core.l2_kib << 10)
    for change in filter(None, options.get("mattr", "").split(",")):
        target = _change_feature(target, change)
    return target


def _for_c(options: dict[str, str]) -> Target:
    """Any C builds for every CPU, so nothing here is an error. A core's name takes GCC's suffixes, as in `+nomve`."""
    cpu, *suffixes = options.get("mcpu", "").lower().split("+")
    features = set(cores.CORTEX_M.get(cpu, ()))
    for change in [*(re.sub("^no", "-", suffix) for suffix in suffixes), *options.get("mattr", "").split(",")]:
        if change.startswith("-"):
            features = {feature for feature in features if change[1:] not in _implied(feature)}
        elif (name := change.lstrip("+").removesuffix(".fp")) in ("dsp", "mve"):
            features |= _implied(name)
    return replace(C, cpu=cpu or C.cpu, features=tuple(sorted(features))) if features else C


def _known_features(arch: str) -> tuple[str, ...]:
    return (*_FEATURES[arch], *_DOT_PRODUCTS[arch])


def _implied(feature: str) -> set[str]:
    """Itself, and all that it builds on."""
    return {feature}.union(*map(_implied, _BUILDS_ON.get(feature, ())))


def _change_feature(target: Target, change: str) -> Target:
    known, name = _known_features(target.arch), change.lstrip("+-")
    if name not in known:
        if re.fullmatch(_IDLE_FEATURES[target.arch], name):
            return target
        raise BatonError(f"unknown {target.arch} feature {name!r}; choose from {', '.join(known)}")
    if change.startswith("-"):
        return replace(target, features=tuple(f for f in target.features if name not in _implied(f)))
    return replace(target, features=tuple(f for f in known if f in target.features or f in _implied(name)))


def without_dot_products(target: Target) -> Target:
    """What code with no integer products asks of a CPU."""
    return replace(target, features=tuple(f for f in target.features if f not in _DOT_PRODUCTS.get(target.arch, ())))


def incompatibility(target: Target) -> str | None:
    """Why this machine cannot run code built for `target`, if it cannot."""
    here = host()
    if target.arch != here.arch or _system(target.triple) != _system(here.triple):
        return f"it was compiled for {target.triple} and this machine is {here.triple}"
    if missing := [name for name in target.features if name not in here.features]:
        return f"it was compiled for a CPU with {', '.join(missing)}, which this one ({here.cpu}) lacks"
    return None


def _system(triple: str) -> tuple[str, str]:
    return system.of(triple), str(llvm.get_triple_parts(triple).ObjectFormat)


def available_cores() -> int:
    """The cores that this process may use, given its affinity and its container's CPU quota."""
    return max(1, min([len(system.allowed_cpus()), *map(math.ceil, system.core_limits())]))
