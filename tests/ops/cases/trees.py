import numpy as np
from ops.drawing import case

from baton import ir
from baton.ops.trees import KEY_DTYPES, TreeEnsemble, keys_of


@case("baton.tree_ensemble", dtypes=("float32", "float64"), symbolic=False, tolerance=0)
def tree_ensemble(d):
    """A heap of tests, which ends in leaves. Any node may be a root."""
    features, tests, width, word = d.integer(1, 20), d.choice(1, 20, 1500), d.choice(1, 3, 17), KEY_DTYPES[d.dtype]
    thresholds = keys_of(d.rng.standard_normal(tests).astype(d.dtype))
    links = 2 * np.arange(tests) + 1 << 8 | d.rng.integers(1, 2 * features + 1, tests)
    leaves = np.stack([d.rng.integers(9, size=tests + 1), np.arange(tests, 2 * tests + 1) << 8], 1)
    nodes = np.vstack([np.stack([thresholds, links.astype(word)], 1), leaves.astype(word)])
    roots, offsets = d.rng.integers(3, size=(3, d.choice(1, 8))).astype(word), np.array([0, 2, 0], word)
    attrs = TreeEnsemble(width + 2, tests.bit_length(), d.integer(0, 12), 8, True, d.choice("add", "min", "max"))
    data = d.tensor((*d.shape(1, 1), features), special=True)
    return attrs(data, *map(ir.Constant, (nodes, roots, offsets, d.rng.standard_normal((9, width)).astype(d.dtype))))
