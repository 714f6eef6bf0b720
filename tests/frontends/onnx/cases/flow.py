"""Subgraphs, sequences and optionals. test_flow.py has what needs several runs or a whole model."""

import numpy as np
from frontends.onnx.case import case, fixed, tensor

CASES = [
    case(
        """y = If(c) <then_branch = a () => (float[3] p) { p = Add(x, x) },
            else_branch = b () => (float[3] q) { q = Neg(x) }>""",
        since=21,
        c=np.array(False),
        x=tensor(3),
    ),
    case(
        """y, rows = Loop(n, c, x) <body = step (int64 i, bool go, float[3] s) => (bool more, next, row) {
            more = Identity(go)  next = Add(s, x)  row = Neg(s) }>""",
        since=21,
        n=np.array(5),
        c=fixed(True, "bool"),
        x=tensor(3),
    ),
    case(
        """total, rows = Scan <num_scan_inputs = 1, directions = [1], body = step (float[2] s, float[2] a)
            => (float[2] next, float[2] row) { next = Add(s, a)  row = Identity(next) }> ("", zero, x)""",
        until=8,
        zero=tensor(3, 2),
        x=tensor(3, 4, 2),
    ),
    case(
        """total, rows, back = Scan(zero, x, z) <num_scan_inputs = 2, scan_input_axes = [-1, 0],
            scan_input_directions = [0, 1], scan_output_axes = [1, 0], scan_output_directions = [0, 1],
            body = step (float[2] s, float[2] a, float b) => (float[2] next, float[2] row, float[2] other) {
                next = Add(s, a)  row = Mul(next, b)  other = Neg(s) }>""",
        since=21,
        zero=tensor(2),
        x=tensor(2, ("length", 4)),
        z=tensor(4),
    ),
    case(
        """none = SequenceEmpty()  one = SequenceInsert(none, x)  two = SequenceInsert(one, z, zero)
        three = SequenceConstruct(x, z, x)  less = SequenceErase(three, zero)  count = SequenceLength(less)
        y = ConcatFromSequence<axis = 0>(two)  last = SequenceAt(less, minus)
        parts = SplitToSequence<axis = 1, keepdims = 0>(x)
        stacked = ConcatFromSequence<axis = 0, new_axis = 1>(parts)""",
        x=tensor(2, 3),
        z=tensor(1, 3),
        zero=fixed(0, "int64"),
        minus=fixed(-1, "int64"),
    ),
    case("full = Optional(x)  has = OptionalHasElement(full)  y = OptionalGetElement(full)", since=18, x=tensor(2)),
]
