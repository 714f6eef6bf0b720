"""The load, compute and store queues, which run side by side and wait for one another only through tokens."""

from collections import defaultdict, deque
from collections.abc import Sequence
from typing import NamedTuple

from baton import BatonError
from baton.vta.environment import Environment
from baton.vta.errors import DeadlockError, MissingTokenError
from baton.vta.instructions import Finish, Instruction, Queue
from baton.vta.simulator.cycles import FETCH, duration


class Executed(NamedTuple):
    """An instruction as it ran. For each queue, `after` has the last instruction that is sure to have ended by then."""

    number: int
    instruction: Instruction
    after: tuple[int, ...]
    end: int  # In cycles.

    def __str__(self) -> str:
        return _named(self.number, self.instruction)


def _named(number: int, instruction: Instruction) -> str:
    return f"instruction {number} ({type(instruction).__name__.upper()}, {instruction.queue.name.lower()} queue)"


def _neighbours(queue: Queue, previous: bool, following: bool) -> list[int]:
    return [queue - 1] * previous + [queue + 1] * following


def in_token_order(instructions: Sequence[Instruction], env: Environment) -> list[Executed]:
    """Each queue runs for as long as it has the tokens to, so this is not the order of the stream."""
    waiting = _dealt(instructions)
    tokens = defaultdict[tuple[int, int], deque[Executed]](deque)  # By giver and taker.
    last = {queue: Executed(-1, Finish(), (-1,) * len(Queue), 0) for queue in Queue}
    history: list[Executed] = []
    while len(history) < len(instructions):
        done = len(history)
        for queue, numbers in waiting.items():
            while numbers:
                instruction = instructions[number := numbers[0]]
                givers = _neighbours(queue, instruction.pop_prev_dep, instruction.pop_next_dep)
                if not all(tokens[giver, queue] for giver in givers):
                    break
                before = [last[queue], *(tokens[giver, queue].popleft() for giver in givers)]
                after = [max(known) for known in zip(*(executed.after for executed in before), strict=True)]
                after[queue] = numbers.popleft()
                start = max(FETCH * (number + 1), *(executed.end for executed in before))
                last[queue] = Executed(number, instruction, tuple(after), start + duration(instruction, env))
                history.append(last[queue])
                for taker in _neighbours(queue, instruction.push_prev_dep, instruction.push_next_dep):
                    tokens[queue, taker].append(last[queue])
        if len(history) == done:
            stuck = " and for ".join(_named(left[0], instructions[left[0]]) for left in waiting.values() if left)
            raise DeadlockError(f"deadlock: no token will ever come for {stuck}")
    if last[Queue.COMPUTE].after[Queue.STORE] < last[Queue.STORE].number:
        raise MissingTokenError(f"a token is missing: FINISH does not wait for {last[Queue.STORE]}")
    for left in filter(None, tokens.values()):
        raise MissingTokenError(f"nothing pops the token of {left[0]}, so the next program would")
    return history


def _dealt(instructions: Sequence[Instruction]) -> dict[Queue, deque[int]]:
    if [n for n, each in enumerate(instructions) if isinstance(each, Finish)] != [len(instructions) - 1]:
        raise BatonError("a program has one FINISH, which is its last instruction")
    waiting = {queue: deque[int]() for queue in Queue}
    for number, each in enumerate(instructions):
        partners = _neighbours(
            each.queue, each.pop_prev_dep or each.push_prev_dep, each.pop_next_dep or each.push_next_dep
        )
        if not waiting.keys() >= set(partners):
            raise BatonError(f"{_named(number, each)} passes a token on the side where it has no neighbour")
        waiting[each.queue].append(number)
    return waiting
