"""How long partitioning takes on large graphs of several shapes, in seconds of CPU."""

import random
import time
from collections.abc import Callable

from measuring import command_line, print_header, print_row

import baton
from baton import relay
from baton.relay import Expr, transform

SUPPORTED = ("add", "nn.relu")  # `tanh` and `multiply` stay on the host.


def chain(x: Expr, operators: int) -> Expr:
    """One region."""
    for _ in range(operators):
        x = relay.nn.relu(x)
    return x


def stripes(x: Expr, operators: int) -> Expr:
    """Every other operator is a region."""
    for _ in range(operators // 2):
        x = relay.tanh(relay.nn.relu(x))
    return x


def residual(x: Expr, operators: int) -> Expr:
    """Each block has an edge that would close a cycle."""
    for _ in range(operators // 4):
        x = x + relay.nn.relu(relay.tanh(relay.nn.relu(x)))
    return x


def ladder(x: Expr, operators: int) -> Expr:
    """One rail on either side, and rungs in both directions."""
    left = right = x
    for _ in range(operators // 2):
        left, right = left + right, left * right
    return relay.Tuple([left, right])


def comb(x: Expr, operators: int) -> Expr:
    """A region with many ancestors and many descendants, none of them on a detour: the worst case for merging."""
    spine, feed, teeth = x, relay.nn.relu(x), []
    for _ in range(operators // 3):
        feed = relay.tanh(feed)
        spine = spine + feed
        teeth.append(relay.tanh(spine))
    return relay.Tuple(teeth)


def wide(x: Expr, operators: int) -> Expr:
    """Thousands of regions side by side, all fed by one."""
    shared = relay.nn.relu(x)
    return relay.Tuple([relay.nn.relu(relay.tanh(shared)) + shared for _ in range(operators // 3)])


def tangle(x: Expr, operators: int) -> Expr:
    """Each operator reads the one before it and any earlier one."""
    rng, values = random.Random(0), [x]
    for _ in range(operators):
        values.append(rng.choice([relay.add, relay.add, relay.multiply])(values[-1], rng.choice(values)))
    return values[-1]


def measure(partition: Callable[[baton.IRModule], baton.IRModule], module: baton.IRModule) -> tuple[str, int]:
    start = time.process_time()
    subgraphs = len(partition(module).functions) - 1
    return f"{time.process_time() - start:.1f} s", subgraphs


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--operators", type=int, default=20_000)
    operators = parser.parse_args().operators
    for name in SUPPORTED:
        relay.op.register_op_attr(name, "target.toy", lambda _: True)
    passes = [transform.AnnotateTarget("toy"), transform.MergeCompilerRegions(), transform.PartitionGraph()]
    print_header(["graph"], ["Relay's three passes", "subgraphs", "`baton.partition`", "subgraphs"])
    for shape in (chain, stripes, residual, ladder, comb, wide, tangle):
        body = shape(relay.var("x", shape=(4,)), operators)
        ways = (transform.Sequential(passes), lambda module: baton.partition(module, ["toy"]))
        print_row(shape.__name__, *(cell for way in ways for cell in measure(way, baton.IRModule.from_expr(body))))


if __name__ == "__main__":
    main()
