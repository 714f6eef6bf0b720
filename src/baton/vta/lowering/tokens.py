"""Tokens, wherever an instruction must wait for an earlier one of another queue."""

from collections.abc import Sequence
from functools import cache

from baton.vta.instructions import Finish, Instruction, Load, Memory, Queue
from baton.vta.lowering.storage import PendingInstruction, Place


class _Stream:
    """A queue waits for ever later instructions of its neighbour, so the tokens pair up in order."""

    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self._awaited = {(giver, taker): -1 for giver in Queue for taker in Queue}

    def append(self, instruction: Instruction, earlier: dict[Queue, int]) -> int:
        """`earlier` has the last instruction of each queue that it must wait for. Gives its number."""
        taker = instruction.queue
        for giver, number in list(earlier.items()):
            if abs(giver - taker) == 2 and number > self._awaited[giver, taker]:
                # Loads and stores are no neighbours, so an idle instruction of the compute queue passes the word on.
                self._awaited[giver, taker] = number
                earlier[Queue.COMPUTE] = self.append(Load(memory_type=Memory.UOP), {giver: number})
        for giver, number in earlier.items():
            if abs(giver - taker) == 1 and number > self._awaited[giver, taker]:
                self._awaited[giver, taker] = number
                if giver < taker:
                    self.instructions[number].push_next_dep = instruction.pop_prev_dep = True
                else:
                    self.instructions[number].push_prev_dep = instruction.pop_next_dep = True
        self.instructions.append(instruction)
        return len(self.instructions) - 1


def synchronized(steps: Sequence[PendingInstruction]) -> list[Instruction]:
    places = {place for step in steps for place in (*step.reads, *step.writes)}
    # For each place, the last instruction of each queue that wrote it, and that touched it at all.
    written, touched = ({place: dict[Queue, int]() for place in places} for _ in range(2))

    @cache
    def overlapping(place: Place) -> list[Place]:
        return [p for p in places if p.memory == place.memory and p.start < place.stop and place.start < p.stop]

    stream, last = _Stream(), dict[Queue, int]()
    for instruction, reads, writes, _ in steps:
        earlier: dict[Queue, int] = {}
        for own, marks in ((reads, written), (writes, touched)):
            for other in (other for place in own for other in overlapping(place)):
                earlier.update({queue: max(number, earlier.get(queue, -1)) for queue, number in marks[other].items()})
        queue = instruction.queue
        last[queue] = stream.append(instruction, earlier)
        for own, marks in ((writes, written), (reads + writes, touched)):
            for place in own:
                marks[place][queue] = last[queue]
    stream.append(Finish(), last)
    return stream.instructions
