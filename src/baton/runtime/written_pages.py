"""Asking the kernel whether some memory has been written to, which costs far less than reading it.

Linux 6.7 can protect pages in such a way that a write just lifts the protection, and can list the pages that have lost
it. See "Write Protect Notifications" in its manual of userfaultfd. Other systems, and sandboxes that forbid the call,
have no such answer.
"""

import ctypes
import mmap
import os
import platform
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path

_USERFAULTFD = {("Linux", "x86_64"): 323, ("Linux", "aarch64"): 282}
_USER_MODE_ONLY, _API, _WP_UNPOPULATED, _WP_ASYNC, _REGISTER_MODE_WP = 1, 0xAA, 1 << 13, 1 << 15, 2
_UFFDIO_API, _UFFDIO_REGISTER, _PAGEMAP_SCAN = 0xC018AA3F, 0xC020AA00, 0xC0606610
_WP_MATCHING, _CHECK_WPASYNC, _PAGE_IS_WRITTEN = 1, 2, 2


def whole_pages(span: range) -> range:
    """The addresses of the pages that `span` shares with nothing else."""
    start = span.start + -span.start % mmap.PAGESIZE
    return range(start, max(start, span.stop - span.stop % mmap.PAGESIZE))


class Watch:
    """Of `spans`, which are whole pages, `watched` holds those on which every write from now on is noticed."""

    def __init__(self, spans: Sequence[range]) -> None:
        self.watched: list[range] = []
        self._kernel = _kernel(os.getpid())
        if self._kernel:
            shared = _shared_mappings()
            private = [span for span in spans if span and not any(_overlap(span, each) for each in shared)]
            with self._kernel.lock:
                self.watched = [span for span in private if self._kernel.protect(span)]
                self._protections = self._kernel.protections

    def is_untouched(self) -> bool:
        """False may be a false alarm."""
        if not self._kernel or not self.watched:
            return True
        if self._kernel is not _kernel(os.getpid()):
            return False
        return not any(map(self._kernel.is_written, self.watched)) and self._protections == self._kernel.protections


class _Kernel:
    def __init__(self, call: int) -> None:
        self.lock = threading.Lock()
        self.protections = 0  # Each wipes the record of writes, which an earlier watch on those pages may rely on.
        self._libc = ctypes.CDLL(None)
        self._faults = self._libc.syscall(call, os.O_CLOEXEC | _USER_MODE_ONLY)
        self._pagemap = self._libc.open(b"/proc/self/pagemap", os.O_CLOEXEC)
        self.works = self._ioctl(self._faults, _UFFDIO_API, _API, _WP_ASYNC | _WP_UNPOPULATED, 0) == 0

    def protect(self, span: range) -> bool:
        if not self.is_written(span):
            return True
        if self._ioctl(self._faults, _UFFDIO_REGISTER, span.start, len(span), _REGISTER_MODE_WP, 0):
            return False
        self.protections += 1
        return self._scan(span, _WP_MATCHING, 0, 0) == 0

    def is_written(self, span: range) -> bool:
        """Or it is not protected at all, such as after it was unmapped."""
        found = (ctypes.c_uint64 * 3)()
        return self._scan(span, 0, ctypes.addressof(found), 1) != 0

    def _scan(self, span: range, flags: int, regions: int, room: int) -> int:
        """How many runs of written pages were put at `regions`, or -1. The fields are those of `pm_scan_arg`."""
        where = span.start, span.stop, 0, regions, room, 0
        categories = 0, _PAGE_IS_WRITTEN, 0, _PAGE_IS_WRITTEN
        return self._ioctl(self._pagemap, _PAGEMAP_SCAN, 96, flags | _CHECK_WPASYNC, *where, *categories)

    def _ioctl(self, file: int, request: int, *fields: int) -> int:
        return int(self._libc.ioctl(file, ctypes.c_ulong(request), (ctypes.c_uint64 * len(fields))(*fields)))


@cache
def _kernel(process: int) -> _Kernel | None:
    """One for each process: the files that a child inherits speak of its parent's memory."""
    call = _USERFAULTFD.get((platform.system(), platform.machine()))
    return kernel if call and (kernel := _Kernel(call)).works else None


def _shared_mappings() -> list[range]:
    """Other processes, and other mappings, write to these without going through this one's page table."""
    entries = [line.split()[:2] for line in Path("/proc/self/maps").read_bytes().splitlines()]
    return [range(*(int(end, 16) for end in span.split(b"-"))) for span, flags in entries if flags.endswith(b"s")]


def _overlap(a: range, b: range) -> bool:
    return a.start < b.stop and b.start < a.stop
