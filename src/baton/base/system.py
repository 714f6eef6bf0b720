"""All that differs between Linux, macOS and Windows: cores and caches, memory, threads, signals, processes and files.

Worker processes import this module, so it imports little.
"""

import ctypes
import mmap
import os
import select
import shutil
import signal
import struct
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from string import Template
from typing import BinaryIO, Literal

System = Literal["Linux", "macOS", "Windows"]

CAN_FORK = hasattr(os, "fork")
CAN_PIN = hasattr(os, "sched_setaffinity")

if sys.platform == "win32":
    _kernel32 = ctypes.WinDLL("kernel32")
    STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGBREAK)
else:
    STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


# Native code. These go by the target's triple, since a model may be compiled on one system for another.


def of(triple: str) -> System:
    """A triple that names no system counts as Linux, where its objects link."""
    if any(name in triple for name in ("-windows", "-win32", "-mingw")):
        return "Windows"
    return "macOS" if any(name in triple for name in ("-darwin", "-macos", "-ios")) else "Linux"


def linkable(triple: str) -> str:
    """Code for Windows keeps its calling convention, but goes in ELF objects: LLVM cannot link COFF in memory."""
    return f"{triple.partition('-')[0]}-pc-windows-elf" if of(triple) == "Windows" else triple


def has_jit_link(triple: str) -> bool:
    """Without JITLink, LLVM's older linker loads the code."""
    return of(triple) != "Windows"


def code_model(triple: str) -> dict[str, str]:
    """For a target machine. The older linker may put an object's sections over 2 GiB apart."""
    if has_jit_link(triple):
        return {"reloc": "pic", "codemodel": "small"}
    return {"reloc": "static", "codemodel": "large"}


def c_runtime_aliases() -> dict[str, int]:
    """The addresses of standard functions that this system's C runtime exports under another name."""
    if sys.platform == "win32":
        return {"hypotf": ctypes.cast(ctypes.CDLL("ucrtbase")["_hypotf"], ctypes.c_void_p).value or 0}
    return {}


def primitives(triple: str) -> str:
    """Threads, their sleep, and clocks, in LLVM IR. posix.ll and windows.ll define the same functions."""
    if of(triple) == "Windows":
        return Path(__file__).with_name("windows.ll").read_text()
    # CLOCK_UPTIME_RAW; or CLOCK_MONOTONIC and CLOCK_MONOTONIC_COARSE.
    fine, coarse = (8, 8) if of(triple) == "macOS" else (1, 6)
    return Template(Path(__file__).with_name("posix.ll").read_text()).substitute(FINE=fine, COARSE=coarse)


# The processor.


def allowed_cpus() -> frozenset[int]:
    """The CPUs that this process may run on."""
    if sys.platform == "linux":
        return frozenset(os.sched_getaffinity(0))
    if sys.platform == "win32":
        mine, all_ = ctypes.c_uint64(), ctypes.c_uint64()
        _kernel32.GetProcessAffinityMask(ctypes.c_void_p(-1), ctypes.byref(mine), ctypes.byref(all_))
        if mine.value != all_.value:
            return frozenset(cpu for cpu in range(64) if mine.value >> cpu & 1)
    return frozenset(range(os.cpu_count() or 1))


def pin(cpus: frozenset[int]) -> None:
    """Confine the calling thread, and those that it starts. Only where `CAN_PIN`."""
    os.sched_setaffinity(0, cpus)


def core_limits() -> list[float]:
    """Bounds on the threads worth starting: a container's CPU quotas, or the count of Apple's performance cores."""
    if sys.platform == "darwin":
        return [cores] if (cores := _sysctl("hw.perflevel0.logicalcpu")) else []
    return _cgroup_quotas() if sys.platform == "linux" else []


def _cgroup_quotas() -> list[float]:
    """In cores: those of the process's group and of every group above it. A container sees its own as the root."""
    root, lines = Path("/sys/fs/cgroup"), ["0::/", "0:cpu:/"]
    with suppress(OSError):
        lines += Path("/proc/self/cgroup").read_text(errors="surrogateescape").splitlines()
    sources: set[tuple[Path, ...]] = set()
    for line in lines:
        controllers, _, path = line.partition(":")[2].partition(":")
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            if not controllers:  # Version 2.
                sources.add((root / folder / "cpu.max",))
            elif "cpu" in controllers.split(","):
                mounted = (root / mount / folder for mount in ("cpu", controllers))
                sources |= {(each / "cpu.cfs_quota_us", each / "cpu.cfs_period_us") for each in mounted}
    quotas = []
    for files in sources:
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join(file.read_text() for file in files).split())
            if quota > 0 and period > 0:
                quotas.append(quota / period)
    return quotas


def cache_bytes(level: Literal[1, 2]) -> int | None:
    """A core's data cache, if the system tells."""
    if sys.platform == "darwin":
        if level == 1:
            return _sysctl("hw.perflevel0.l1dcachesize")
        size, sharers = _sysctl("hw.perflevel0.l2cachesize"), _sysctl("hw.perflevel0.cpusperl2")
        return size // sharers if size and sharers else None
    if sys.platform == "win32":
        length = ctypes.c_uint32()
        _kernel32.GetLogicalProcessorInformation(None, ctypes.byref(length))
        records = ctypes.create_string_buffer(length.value)
        _kernel32.GetLogicalProcessorInformation(records, ctypes.byref(length))
        relation_cache, instruction_cache = 2, 1
        for relation, its_level, size, kind in struct.iter_unpack("<8xI4xB3xII4x", records.raw):
            if (relation, its_level) == (relation_cache, level) and kind != instruction_cache:
                return int(size)
        return None
    with suppress(OSError, ValueError):
        for entry in sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*")):
            if int((entry / "level").read_text()) == level and "Instruction" not in (entry / "type").read_text():
                return int((entry / "size").read_text().strip().removesuffix("K")) << 10
    return None


def arm_features() -> dict[str, bool]:
    """On AArch64, by LLVM's names. LLVM itself does not report them."""
    if sys.platform == "darwin":
        dotprod, i8mm = (_sysctl(f"hw.optional.arm.FEAT_{name}") for name in ("DotProd", "I8MM"))
        return {"neon": True, "dotprod": bool(dotprod), "i8mm": bool(i8mm)}
    if sys.platform == "win32":
        return {"neon": True}
    hwcap, hwcap2 = (ctypes.CDLL(None).getauxval(ctypes.c_ulong(entry)) for entry in (16, 26))  # AT_HWCAP, AT_HWCAP2.
    return {"neon": True, "dotprod": bool(hwcap >> 20 & 1), "i8mm": bool(hwcap2 >> 13 & 1)}


def _sysctl(name: str) -> int | None:
    value, length = ctypes.c_uint64(), ctypes.c_size_t(8)
    failed = ctypes.CDLL(None).sysctlbyname(name.encode(), ctypes.byref(value), ctypes.byref(length), None, None)
    return None if failed else value.value


# Memory.


def map_pages(size: int, huge: bool) -> mmap.mmap:
    """Zeroed memory, of which a forked child gets its own copy. `huge` pages are a wish."""
    if sys.platform == "win32":
        return mmap.mmap(-1, size)
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    if sys.platform == "linux" and huge:
        with suppress(OSError, AttributeError):
            pages.madvise(mmap.MADV_HUGEPAGE)
    return pages


def return_free_memory() -> None:
    """glibc keeps what is freed in the middle of its heap, which after a compile is a copy or two of the weights."""
    if sys.platform == "linux":
        with suppress(AttributeError):  # musl keeps none.
            ctypes.CDLL(None).malloc_trim(ctypes.c_size_t(0))


# Signals and processes.


def wakeup_pipe() -> tuple[int, int]:
    """To read and to write. The second end suits `signal.set_wakeup_fd`."""
    reader, writer = os.pipe()
    if sys.platform != "win32":
        os.set_blocking(writer, False)
    return reader, writer


def end_by(number: int) -> None:
    """End this process so that its parent can tell which signal stopped it."""
    if sys.platform == "win32":  # There the default action gives the status 3, whatever the signal.
        os._exit(128 + number)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def after_fork(callback: Callable[[], object]) -> None:
    """Have each forked child call it."""
    if CAN_FORK:
        os.register_at_fork(after_in_child=callback)


def wait_for_parent(parent: int) -> None:
    """Return once the process `parent`, which feeds this one's standard input, has ended, however it ends."""
    if sys.platform == "win32":
        synchronize, forever = 0x100000, -1
        _kernel32.WaitForSingleObject(_kernel32.OpenProcess(synchronize, False, parent), forever)
    elif sys.platform == "darwin":  # Its `poll` cannot wait for a hang-up alone.
        while os.getppid() == parent:
            time.sleep(0.2)
    else:
        hangup = select.poll()
        hangup.register(sys.stdin, select.POLLHUP)
        hangup.poll()


# Files.


@contextmanager
def drafting(draft: Path) -> Iterator[BinaryIO]:
    """Where the system allows, the file gets its name only when it is whole, so even a killed process leaves none."""
    try:
        descriptor = os.open(draft.parent, os.O_TMPFILE | os.O_RDWR, 0o666)
    except (OSError, AttributeError):
        with draft.open("xb") as file:
            yield file
        return
    with os.fdopen(descriptor, "w+b") as file:
        yield file
        file.flush()
        try:  # Without a `src_dir_fd`, Python would not follow the link.
            os.link(f"/proc/self/fd/{descriptor}", draft, src_dir_fd=descriptor)
        except OSError:
            file.seek(0)
            with draft.open("xb") as copy:
                shutil.copyfileobj(file, copy)


def replace(draft: Path, final: Path) -> None:
    """Rename in one step, and keep the permissions of a file that is there."""
    if sys.platform == "win32":
        # Windows refuses while anyone has either file open or mapped. A virus scanner or a reader soon lets go.
        for pause in (0.01, 0.03, 0.1, 0.3, 0.6, 0):
            with suppress(PermissionError):
                draft.replace(final)
                return
            time.sleep(pause)
        raise PermissionError("it is read-only, or a program has it open")
    with suppress(FileNotFoundError):
        draft.chmod(final.stat().st_mode)
    draft.replace(final)
