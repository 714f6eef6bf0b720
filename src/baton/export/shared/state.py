"""The state of a shared library. A run writes the new values beside the old ones, and keeps them if it succeeds."""

from collections.abc import Mapping, Sequence

from baton.base import dims, dtypes
from baton.base.dims import Size, Symbol
from baton.compiler.codegen.c.sizes import SizeWriter
from baton.compiler.codegen.c.text import Operand
from baton.export.c.interface import Interface
from baton.export.c.state import Member, reset_statements
from baton.export.c.weights import Weights
from baton.runtime.artifact import TensorSpec

LARGEST_SIZE = 2**31 - 1


class FixedState:
    """The same struct as in a model's C."""

    def __init__(self, members: Sequence[Member], interface: Interface) -> None:
        self.members, self.interface, self.weights = members, interface, Weights()
        self.symbols: dict[Symbol, int] = {}  # The sizes that only the state has, and their places in its struct.

    @property
    def declarations(self) -> str:
        return self.interface.state_declarations

    def reset(self) -> list[str]:
        return reset_statements(self.members, self.weights)

    def bind_sizes(self, c: SizeWriter) -> None:
        """Give a value to each size that only the state has."""

    def before(self, c: SizeWriter) -> list[str]:
        return [
            f"{self.interface.prefix}_state *const next = malloc(sizeof *next);",
            f"if (!next) return {self.interface.macro('status_no_memory')};",
        ]

    def places(self) -> tuple[dict[TensorSpec, str], dict[TensorSpec, str]]:
        """Of the pure function's inputs, and of its outputs."""
        olds = {member.old: f"state->{member.port.c_name}" for member in self.members}
        return olds, {member.new: f"next->{member.port.c_name}" for member in self.members}

    def after(self, c: SizeWriter) -> list[str]:
        news = self.places()[1]
        copies = (
            f"if (!status) memcpy(state->{member.port.c_name}, {news[member.new]}, {member.port.bytes});"
            for member in self.members
        )
        return [*copies, "free(next);"]


class OpenState(FixedState):
    """Some sizes come from the first run's inputs, or grow. The struct holds those, and two blocks from the heap."""

    def __init__(self, members: Sequence[Member], interface: Interface, starts: Mapping[str, dims.Shape]) -> None:
        super().__init__(members, interface)
        axes = (zip(m.old.shape, m.new.shape, starts[m.old.name], strict=True) for m in members)
        self._axes = list(dict.fromkeys(axis for sizes in axes for axis in sizes if not dims.is_fixed(axis[:2])))
        given = {symbol for start in starts.values() for size in start for symbol in dims.symbols(size)}
        self.symbols = {
            old: number for number, (old, _, _) in enumerate(self._axes) if isinstance(old, Symbol) and old not in given
        }

    @property
    def declarations(self) -> str:
        prefix = self.interface.prefix
        return f"""\
/* What the model keeps from one run to the next. Start it as `{prefix}_state state = {{0}};`. */
typedef struct {{
    void *blocks[2];
    int64_t bytes[2], has_run, sizes[{len(self._axes)}];
}} {prefix}_state;

/* Free its memory, and put it back to what it was before the first run. */
void {prefix}_reset({prefix}_state *state);

"""

    def reset(self) -> list[str]:
        return ["free(state->blocks[0]);", "free(state->blocks[1]);", "memset(state, 0, sizeof *state);"]

    def bind_sizes(self, c: SizeWriter) -> None:
        for symbol, number in self.symbols.items():
            value = f"(state->has_run ? state->sizes[{number}] : {c[self._axes[number][2]]})"
            c.bind(symbol, Operand(value, "int64", known_bounds=(0, LARGEST_SIZE)))

    def before(self, c: SizeWriter) -> list[str]:
        macro, olds, news = self.interface.macro, [m.old for m in self.members], [m.new for m in self.members]
        lines = [
            f"if (state->has_run && state->sizes[{number}] != {c[old]}) return {macro('status_other_state')};"
            for number, (old, _, _) in enumerate(self._axes)
        ]
        for block, (name, specs) in enumerate([("old", olds), ("new", news)]):
            sizes = ", ".join(str(c[_bytes(spec)]) for spec in specs)
            lines += [
                f"void *{name}[{len(specs)}];",
                f"if (!lay_out(state->blocks + {block}, state->bytes + {block}, (int64_t[]){{{sizes}}}, "
                f"{len(specs)}, {name})) return {macro('status_no_memory')};",
            ]
        for number, member in enumerate(self.members):
            target, count = f"(({member.port.c_type} *)old[{number}])", c[dims.product(member.old.shape)]
            lines.append(f"if (!state->has_run) {member.filling(target, count, self.weights)}")
        return lines

    def places(self) -> tuple[dict[TensorSpec, str], dict[TensorSpec, str]]:
        olds = {member.old: f"old[{number}]" for number, member in enumerate(self.members)}
        return olds, {member.new: f"new[{number}]" for number, member in enumerate(self.members)}

    def after(self, c: SizeWriter) -> list[str]:
        sizes = (f"state->sizes[{number}] = {c[new]};" for number, (_, new, _) in enumerate(self._axes))
        news = self.places()[1]
        copies = (  # Of an output that feeds several inputs.
            f"memcpy(new[{number}], {news[member.new]}, {c[_bytes(member.new)]});"
            for number, member in enumerate(self.members)
            if news[member.new] != f"new[{number}]"
        )
        commit = ["exchange(state->blocks, state->bytes);", "state->has_run = 1;"]
        return ["if (status) return status;", *copies, *commit, *sizes]


def _bytes(spec: TensorSpec) -> Size:
    return dims.product(spec.shape) * dtypes.itemsize(spec.dtype)
