"""The C of a shared library: its header, and the functions between that and the compiled code."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from string import Template

from baton.base import dims, limits
from baton.compiler.codegen.c import blocks
from baton.compiler.codegen.c.blocks import Block, Line
from baton.compiler.codegen.c.sizes import SizeWriter
from baton.compiler.codegen.c.support import Support
from baton.compiler.codegen.c.text import Operand
from baton.compiler.state import plan_state
from baton.export.c import names
from baton.export.c.interface import Interface, Port
from baton.export.c.running import fault_texts
from baton.export.c.state import fixed_ports, members_of, without
from baton.export.shared.state import LARGEST_SIZE, FixedState, OpenState
from baton.ir.state import State
from baton.runtime import abi, pool
from baton.runtime.artifact import Artifact, TensorSpec

_STATUSES = "ok", "no_memory", "wrong_cpu", "bad_size"
_CPU_CHECKS = {
    "avxvnni": "cpuid_bit(7, 1, 0, 4)",
    "f16c": "cpuid_bit(1, 0, 2, 29)",
    "lzcnt": "cpuid_bit(0x80000001, 0, 2, 5)",
    "neon": "1",
    "dotprod": "(getauxval(AT_HWCAP) & HWCAP_ASIMDDP)",
    "i8mm": "(getauxval(AT_HWCAP2) >> 13 & 1)",  # Older C libraries have no name for the bit.
}


@dataclass(frozen=True)
class _Function:
    returns: str
    name: str
    parameters: Sequence[str]
    body: Callable[[SizeWriter], list[str]]
    changes_state: bool = False

    def signature(self, end: str) -> str:
        return blocks.signature(f"{self.returns} {self.name}", list(self.parameters) or ["void"], end)


class SharedInterface:
    def __init__(self, artifact: Artifact, state: Sequence[State], prefix: str) -> None:
        self._artifact, self._prefix = artifact, prefix
        members = members_of(state, artifact.inputs, artifact.outputs)
        given, returned = without(members, artifact.inputs, artifact.outputs)
        inputs, outputs = fixed_ports(given, "in", artifact.coding), fixed_ports(returned, "out", artifact.coding)
        kept = tuple(member.port for member in members)
        self._interface = Interface(prefix, inputs, outputs, 0, abi.ALIGNMENT, artifact.weight_bytes, state=kept)
        self._tensors = list(zip((*inputs, *outputs), (*given, *returned), strict=True))
        self._state = FixedState(members, self._interface)
        if not all(dims.is_fixed(member.old.shape + member.new.shape) for member in members):
            self._state = OpenState(members, self._interface, {s.input: s.start for s in plan_state(artifact, state)})
        symbols = [symbol for symbol in artifact.symbols if symbol not in self._state.symbols]
        words = names.identifiers(symbol.name for symbol in symbols)
        self._sizes = {symbol: f"size_{word}" for symbol, word in zip(symbols, words, strict=True)}
        self._statuses = [*_STATUSES, *["other_state"] * isinstance(self._state, OpenState)]

    @property
    def exports(self) -> list[str]:
        measures = (function.name for port, spec in self._tensors for function in self._measures(port, spec))
        own = ["run", "set_threads", "status_text", "fault_value", *["reset"] * bool(self._state.members)]
        return [*(f"{self._prefix}_{name}" for name in own), *measures]

    def _measures(self, port: Port, spec: TensorSpec) -> list[_Function]:
        """What stands for the macros of a tensor whose shape follows from the sizes."""
        if dims.is_fixed(spec.shape):
            return []
        name, sizes = f"{self._prefix}_{port.role}", [f"int64_t {size}" for size in self._sizes.values()]
        if any(dims.symbols(size) & self._state.symbols.keys() for size in spec.shape):
            sizes.insert(0, f"const {self._prefix}_state *state")
        return [
            _Function("int64_t", f"{name}_count", sizes, lambda c: [f"return {c[dims.product(spec.shape)]};"]),
            _Function(
                "void",
                f"{name}_shape",
                [*sizes, f"int64_t shape[{len(spec.shape)}]"],
                lambda c: [f"shape[{axis}] = {c[size]};" for axis, size in enumerate(spec.shape)],
            ),
        ]

    @property
    def _run(self) -> _Function:
        artifact, state = self._artifact, self._state

        def body(c: SizeWriter) -> list[str]:
            bad_size = self._interface.macro("status_bad_size")
            lines = [f"if ({size} < 0 || {size} > {LARGEST_SIZE}) return {bad_size};" for size in self._sizes.values()]
            for status, requirement in enumerate(artifact.requirements, len(self._statuses)):
                left, relation, right = vars(requirement.condition).values()
                lines.append(f"if (!(({c[left]}) {relation} ({c[right]}))) return {status};")
            own, sides = (port.c_name for port, _ in self._tensors), (artifact.inputs, artifact.outputs)
            tensors = [
                kept.get(spec) or next(own) for kept, specs in zip(state.places(), sides, strict=True) for spec in specs
            ]
            sizes = (str(c[symbol]) for symbol in artifact.symbols)
            words = [*(f"(intptr_t){tensor}" for tensor in tensors), "0", "0", "0", *sizes, "0"]
            before, after = (state.before(c), state.after(c)) if state.members else ([], [])
            call = f"const int32_t status = run(words, {c[artifact.arena_bytes]}, {c[artifact.thread_bytes]});"
            return [*lines, *before, f"int64_t words[] = {{{', '.join(words)}}};", call, *after, "return status;"]

        parameters = [*self._interface.tensor_parameters, *(f"int64_t {size}" for size in self._sizes.values())]
        return _Function("int32_t", f"{self._prefix}_run", parameters, body, bool(state.members))

    @property
    def _reset(self) -> list[_Function]:
        parameters = [f"{self._prefix}_state *state"]
        reset = _Function("void", f"{self._prefix}_reset", parameters, lambda _: self._state.reset(), True)
        return [reset] if self._state.members else []

    @property
    def header(self) -> str:
        interface, prefix = self._interface, self._prefix
        tensors = "".join(
            interface.tensor_macros(port)
            if dims.is_fixed(spec.shape)
            else f"/* {names.comment(f'{spec.name!r}: {spec}')}{port.legend} */\n"
            + "".join(function.signature(";\n") for function in self._measures(port, spec))
            for port, spec in self._tensors
        )
        statuses = "\n".join(f"#define {interface.macro('status', name)} {n}" for n, name in enumerate(self._statuses))
        return interface.framed(f"""\
{self._state.declarations}{tensors}
#define {interface.macro("weight_bytes")} {interface.weight_bytes}

{statuses}

/* Compute the outputs. None of them may overlap another or an input. Any number of threads may call it at once.
 * Gives {interface.macro("status_ok")}, or else leaves the outputs undefined. */
{self._run.signature(";")}

/* How many threads each later run uses. With 0, as at first, it is every core that the process may use. */
void {prefix}_set_threads(int32_t threads);

/* What a status means. */
const char *{prefix}_status_text(int32_t status);

/* After a run of this thread's that failed, the number that the text of its status calls <value>. */
int64_t {prefix}_fault_value(void);""")

    def source(self, weights: Path) -> str:
        """It takes the weights from that file as it is assembled."""
        artifact, support = self._artifact, Support()
        measures = (function for tensor in self._tensors for function in self._measures(*tensor))
        functions = [self._definition(function, support) for function in (self._run, *self._reset, *measures)]
        definitions = "\n\n".join([*self._state.weights.definitions, *functions])
        features = artifact.target.features
        texts = [
            "success",
            "there is not enough memory",
            f"the library needs a CPU with {', '.join(features)}",
            f"a size is negative, or more than {LARGEST_SIZE}",
            *["the sizes are not those of the state that earlier runs left"] * ("other_state" in self._statuses),
            *(f"the sizes do not suit {r.layer}: it needs {dims.in_words(r.condition)}" for r in artifact.requirements),
        ]
        firsts = accumulate((len(step.faults) for step in artifact.steps), initial=len(texts) - 1)
        checks = [_CPU_CHECKS.get(name, f'__builtin_cpu_supports("{name}")') for name in features]
        return Template(Path(__file__).with_name("runtime.c").read_text()).substitute(
            {**vars(abi), **vars(abi.Context), **{name.upper(): status for status, name in enumerate(_STATUSES)}},
            PRELUDE=support.prelude(definitions)[0],
            WEIGHTS=names.string(names.string(str(weights))),
            TEAM_BYTES=pool.TEAM_BYTES,
            SHARE_BYTES=pool.SHARE_BYTES,
            CPU_CHECK=" && ".join(checks) or "1",
            FIRST_STATUSES=", ".join(map(str, firsts)),
            TENSORS=len(artifact.inputs) + len(artifact.outputs),
            PREFIX=self._prefix,
            MOST_THREADS=limits.THREADS,
            STATUS_TEXTS=", ".join(map(names.string, [*texts, *fault_texts(artifact.steps)])),
            FUNCTIONS=f"{self.header}\n{definitions}",
        )

    def _definition(self, function: _Function, support: Support) -> str:
        body: Block = []
        sizes = SizeWriter(support, body)
        if function.changes_state:
            body.append(Line("TAKE_TURN(state);"))
        for symbol, name in self._sizes.items():
            sizes.bind(symbol, Operand(name, "int64", known_bounds=(0, LARGEST_SIZE)))
        self._state.bind_sizes(sizes)
        statements = function.body(sizes)
        return "\n".join(
            [function.signature(" {"), *blocks.render(blocks.tidied([*body, *map(Line, statements)])), "}"]
        )
