"""Letting Python's signal handlers run while native code loops, so that Ctrl-C stops a loop that has no end."""

import ctypes
import threading
from functools import cache
from string import Template
from typing import Any

from baton.runtime import abi, native
from baton.runtime.abi import Context
from baton.runtime.pool import shared_pool

_INTERVAL_NS = 50_000_000  # Each look at the signals takes the interpreter's lock.
_NEVER = 2**63 - 1
_PYTHON = ("PyGILState_Ensure", "PyGILState_Release", "PyErr_CheckSignals", "PyErr_Fetch", "PyErr_NormalizeException")
_POLL = Template("""
declare i64 @coarse_clock_ns()
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare i32 @PyErr_CheckSignals()
declare void @PyErr_Fetch(ptr, ptr, ptr)
declare void @PyErr_NormalizeException(ptr, ptr, ptr)

define i32 @$NAME(ptr %context, ptr %words) {
  %now = call i64 @coarse_clock_ns()
  %due.at = getelementptr i64, ptr %context, i64 $NEXT_POLL
  %due = load i64, ptr %due.at
  %early = icmp slt i64 %now, %due
  br i1 %early, label %go_on, label %late
late:
  %next = add i64 %now, $INTERVAL
  store i64 %next, ptr %due.at
  %first = icmp eq i64 %due, 0
  br i1 %first, label %go_on, label %look
look:
  %lock = call i32 @PyGILState_Ensure()
  %status = call i32 @PyErr_CheckSignals()
  %calm = icmp eq i32 %status, 0
  br i1 %calm, label %unlock, label %raised
raised:
  %type = getelementptr i64, ptr %context, i64 $EXCEPTION
  %value = getelementptr i64, ptr %type, i64 1
  %traceback = getelementptr i64, ptr %type, i64 2
  call void @PyErr_Fetch(ptr %type, ptr %value, ptr %traceback)
  call void @PyErr_NormalizeException(ptr %type, ptr %value, ptr %traceback)
  br label %unlock
unlock:
  call void @PyGILState_Release(i32 %lock)
  ret i32 %status
go_on:
  ret i32 0
}
""")


@cache
def poller() -> native.Library:
    """Exports `abi.POLL`."""
    text = _POLL.substitute(vars(Context), NAME=abi.POLL, INTERVAL=_INTERVAL_NS)
    python = {name: ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0 for name in _PYTHON}
    return native.link([text], [abi.POLL], {**python, "coarse_clock_ns": shared_pool().coarse_clock}).kept_forever()


def first_poll() -> int:
    """What `Context.NEXT_POLL` starts as. Python runs its handlers in the main thread only."""
    return 0 if threading.current_thread() is threading.main_thread() else _NEVER


def raised(context: Any) -> BaseException:
    """Take from `context` what a signal handler raised."""
    addresses = context[Context.EXCEPTION : Context.EXCEPTION + 3]
    error: BaseException = ctypes.cast(addresses[1], ctypes.py_object).value
    for address in addresses:
        ctypes.pythonapi.Py_DecRef(ctypes.c_void_p(address))
    return error
