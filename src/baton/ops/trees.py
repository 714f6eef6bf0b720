"""Ensembles of decision trees, in a form where every node is the same test, and a walk needs no branch.

A feature is compared by its *key*: an unsigned integer that is in the order of the floats, and is 0 for NaN. A row's
keys are a zero, those of its features, and those of its negated features. So a missing value always takes the first
child, and a node that has to send it with the large values tests the negated feature.

A node is two words, `threshold` and `child << column_bits | column`. It leads to the node
`child + (keys[column] > threshold)`. A leaf has column 0 and is its own child; its first word is its row of `values`.
"""

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import Size
from baton.base.dtypes import Array
from baton.base.errors import OpError
from baton.ir import Fusion, TensorType, operator
from baton.ops.base import Operator, common_dtype, require_choice, require_rank, require_shape

THRESHOLD, LINK = 0, 1
KEY_DTYPES = {"float32": "uint32", "float64": "uint64"}
# How the trees' values are combined, and what a target starts from.
AGGREGATES: dict[str, tuple[np.ufunc, float]] = {
    "add": (np.add, 0.0),
    "min": (np.minimum, np.inf),
    "max": (np.maximum, -np.inf),
}


def keys_of(x: Array) -> Array:
    bits = (x + 0).view(KEY_DTYPES[x.dtype.name])  # Adding 0 takes the sign off a zero.
    sign = bits.dtype.type(1 << 8 * x.itemsize - 1)
    return np.where(np.isnan(x), 0, np.where(bits >= sign, ~bits, bits | sign))


@operator("baton.tree_ensemble", Fusion.OUT_ELEMWISE_FUSABLE)
class TreeEnsemble(Operator):
    """For each row of `data`, the `values` of the leaves that it reaches, combined in the order of the `roots`.

    The trees come in groups, a row of `roots` each. A group's values go to the targets from its entry of `offsets` on.
    """

    targets: int
    depth: int  # No walk takes more steps.
    usual_depth: int  # Most take about so many.
    column_bits: int
    negates: bool = True  # Whether any node tests a negated feature.
    aggregate: str = "add"

    def infer(
        self, data: TensorType, nodes: TensorType, roots: TensorType, offsets: TensorType, values: TensorType
    ) -> TensorType:
        for name, matrix in {"data": data, "nodes": nodes, "roots": roots, "values": values}.items():
            require_rank(name, matrix, 2, exactly=True)
        require_shape("nodes", nodes, [nodes.shape[0], 2])
        require_shape("offsets", offsets, roots.shape[:1])
        require_choice("aggregate", self.aggregate, AGGREGATES)
        common_dtype(nodes, roots, offsets, accepted=[KEY_DTYPES[common_dtype(data, accepted=KEY_DTYPES)], "uint64"])
        if not dims.is_fixed((data.shape[1], *roots.shape, *values.shape)):
            raise OpError("only the number of rows may be symbolic")
        return TensorType((data.shape[0], self.targets), common_dtype(values, accepted=dtypes.FLOATS))

    def flops(
        self, result: TensorType, data: TensorType, nodes: TensorType, roots: TensorType, *rest: TensorType
    ) -> Size:
        return data.shape[0] * roots.size * rest[-1].shape[1]

    def reference(self, data: Array, nodes: Array, roots: Array, offsets: Array, values: Array) -> Array:
        keys = np.hstack([keys_of(part) for part in (np.full((len(data), 1), np.nan, data.dtype), data, -data)])
        keys[:, 1 + data.shape[1] :] -= (data == 0).astype(keys.dtype)  # A negated key is the complement.
        children, columns = np.divmod(nodes[:, LINK].astype(np.int64), 1 << self.column_bits)
        combine, start = AGGREGATES[self.aggregate]
        totals = np.full((len(data), self.targets), start, values.dtype)
        for group, offset in zip(roots.astype(np.int64), offsets.tolist(), strict=True):
            at = np.tile(group, (len(data), 1))
            while columns[at].any():
                at = children[at] + (np.take_along_axis(keys, columns[at], 1) > nodes[at, THRESHOLD])
            part = totals[:, offset : offset + values.shape[1]]
            for leaves in at.T:
                combine(part, values[nodes[leaves, THRESHOLD]], out=part)
        return totals
