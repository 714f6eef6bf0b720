"""Finding races: accesses of two queues to one address, at least one a write, that no chain of tokens orders.

Whichever of the two is simulated second finds the mark of the first, so a race cannot hide behind a lucky order.
"""

import numpy as np

from baton.vta.errors import BufferOverflowError, MissingTokenError
from baton.vta.instructions import Array, Queue
from baton.vta.simulator.queues import Executed


class Guard:
    """Watches one memory of `depth` addresses."""

    def __init__(self, name: str, depth: int) -> None:
        self._name, self._depth = name, depth
        self._marks: dict[tuple[Queue, bool], Array] = {}  # The last instruction that read or wrote each address.

    def check_range(self, stop: int) -> None:
        if stop > self._depth:
            raise BufferOverflowError(f"it reaches address {stop - 1} of {self._name}, which has {self._depth}")

    def touch(self, executed: Executed, addresses: Array, *, writes: bool) -> None:
        if not addresses.size:
            return
        self.check_range(int(addresses.max()) + 1)
        own = executed.instruction.queue
        for (queue, wrote), marks in self._marks.items():
            if queue != own and (writes or wrote) and (other := marks[addresses].max()) > executed.after[queue]:
                raise MissingTokenError(
                    f"a token is missing: it {'writes' if writes else 'reads'} {self._name} where instruction {other} "
                    f"of the {queue.name.lower()} queue {'writes' if wrote else 'reads'}, and neither waits"
                )
        if (own, writes) not in self._marks:
            self._marks[own, writes] = np.full(self._depth, -1, np.int32)
        self._marks[own, writes][addresses] = executed.number
