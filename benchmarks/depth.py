"""Time each step that walks a whole program on chains of calls and of lets, at two lengths, to show how it grows."""

import time
from collections.abc import Callable
from typing import Any

from measuring import command_line, print_header, print_row

from baton import IRModule, ir, relay
from baton.frontends.relay_json import load_json, save_json
from baton.relay import transform


def chain(kind: str, length: int) -> IRModule:
    """It starts from an unannotated variable, so that inference has all the work to do."""
    x, names = relay.var("x", shape=[2]), [relay.Var(f"v{i}") for i in range(length + 1 if kind == "lets" else 1)]
    body: relay.Expr = names[-1]
    if kind == "calls":
        for _ in range(length):
            body = -body
    for name, previous in zip(names[:0:-1], names[-2::-1], strict=True):
        body = relay.Let(name, -previous, body)
    return IRModule.from_expr(relay.Function([x], relay.Let(names[0], x, body)))


def measure(kind: str, length: int) -> dict[str, float]:
    seconds = {}

    def timed(name: str, step: Callable[..., Any], *args: Any) -> Any:
        start = time.process_time()
        result = step(*args)
        seconds[name] = time.process_time() - start
        return result

    module = timed("InferType", transform.InferType(), chain(kind, length))
    timed("ToANormalForm", transform.ToANormalForm(), module)
    timed("ToGraphNormalForm", transform.ToGraphNormalForm(), module)
    parsed = timed("parse", relay.parse, timed("astext", module.astext))
    loaded = timed("load_json", load_json, timed("save_json", save_json, module))
    timed("structural_equal", ir.assert_structural_equal, module, parsed)
    if timed("structural_hash", ir.structural_hash, loaded) != ir.structural_hash(module):
        raise SystemExit("the module changed on its way through JSON")
    return seconds


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--lengths", type=int, nargs="+", default=[25_000, 100_000])
    lengths = parser.parse_args().lengths
    columns = {f"{length:,} {kind}": measure(kind, length) for kind in ("calls", "lets") for length in lengths}
    print_header(["seconds of CPU"], columns)
    for step in next(iter(columns.values())):
        print_row(step, *(f"{column[step]:.1f}" for column in columns.values()))


if __name__ == "__main__":
    main()
