"""The calling convention of generated code. Saved `.baton` files depend on it, so it may grow but never change.

    i32 function(ptr context, ptr words)                       a kernel, or the whole model
    i32 task(ptr context, ptr words, i64 index, ptr memory)    one iteration of a parallel loop
    i32 launch(ptr context, ptr task, ptr words, i64 count)    supplied by the runtime

`words` holds the addresses of the buffers and then the values of the symbolic sizes, 64 bits each. For a whole model
these are: inputs, outputs, weights, arena, step times; symbols, and whether to record step times. A status other
than zero is a fault.

The step times of `n` steps are `n + 1` readings of the clock. With branches or loops, they are the latest reading, the
total time of each step, and the number of times that each ran. Each iteration of a loop calls POLL, which the runtime
supplies, as it would a kernel.
"""

import ctypes

FUNCTION = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)  # A call releases the GIL.
ENTRY = "baton_main"
POLL = "baton_poll"
INTERRUPTED = -1  # The status once a signal handler has raised an exception.
ALIGNMENT = 64


class Context:
    """Indices into the array of 64-bit words that every function receives."""

    LAUNCH = 0
    CLOCK = 1  # i64 clock(): nanoseconds.
    FAULT_VALUE = 2
    FAULT_STEP = 3
    # These belong to the thread pool.
    TEAM = 4
    THREAD_MEMORY = 5
    THREAD_BYTES = 6
    # And these to POLL.
    NEXT_POLL = 7
    EXCEPTION = 8  # Three words.
    WORDS = 11
