"""Programs that between them use every part of the stored formats."""

import numpy as np

from baton import ir, relay
from baton.base import dims

SOURCE = """\
#[version = "0.0.5"]
// The sum of a bag of vectors, /* with */ a running count.
type Bag[A] {
  More(A, Bag[A]),
  Empty,
}

def @fold[A, B](%step: fn (B, A) -> B, %so_far: B, %bag: Bag[A]) -> B {
  match (%bag) {
    More(%first, %rest) => @fold(%step, %step(%so_far, %first), %rest),
    Empty => %so_far,
  }
}

def @main(%x: Tensor[(2, 3), float32], %w: Tensor[(3), float32], Note="a \\"b\\"") {
  let %count = ref(0);
  let %step = fn (%sum, %item) {
    ref_write(%count, ref_read(%count) + 1);
    %sum + %item * 0.5f
  };
  %0 = nn.leaky_relu(%x, alpha=0.125f);
  let %total = @fold(%step, %x, More(%0, More(%0 * %w, Empty)));
  let %parts = split(%total, indices_or_sections=[1], axis=1);
  (if (ref_read(%count) == 2) { %parts.1 } else { -%parts.1 }, ref_read(%count))
}
"""
X, W = np.array([[1, -2, 3], [-4, 5, -6]], "float32"), np.array([2, 4, -1], "float32")


def expected():
    leaky = np.where(X > 0, X, X * 0.125)
    return [(X + leaky * 0.5 + leaky * W * 0.5)[:, 1:], np.array(2, "int32")]


def with_metadata():
    """A module with a tensor constant, symbolic sizes, and attributes of its own."""
    rows = dims.Symbol("rows")
    x = relay.var("in put:0", shape=(rows, 3))
    y = relay.concatenate([x, relay.const(W.reshape(1, 3))], axis=0)
    module = ir.IRModule.from_expr(relay.nn.softmax(y, axis=0))
    return ir.infer_types(module.with_attr("origin", ("test", 1, 0.5, True, None)))
