"""The domain `ai.onnx.ml`, whose versions `since` and `until` are. `test_classical.py` goes into the corners."""

import numpy as np
from frontends.onnx.case import ML, case, ints, tensor

X = tensor(("batch", 9), 2)
COUNTS = np.int64([[3, 0], [7, 1]])
WORDS = np.array(["b", "new", "a"], object)

STUMPS = """nodes_treeids=[0, 0, 0, 1, 1, 1], nodes_nodeids=[0, 1, 2, 0, 1, 2], nodes_featureids=[0, 0, 0, 1, 0, 0],
    nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF", "BRANCH_GT", "LEAF", "LEAF"],
    nodes_values=[0.1, 0.0, 0.0, -0.2, 0.0, 0.0],
    nodes_truenodeids=[1, 0, 0, 1, 0, 0], nodes_falsenodeids=[2, 0, 0, 2, 0, 0]"""
LEAVES = "{0}_treeids=[0, 0, 1, 1], {0}_nodeids=[1, 2, 1, 2], {0}_ids=[0, 1, 2, 0], {0}_weights=[0.5, 2.0, 1.0, 4.0]"
ENSEMBLE = """n_targets=2, tree_roots=[0], nodes_modes=uint8[2] {0, 3}, nodes_featureids=[0, 1],
    nodes_splits=float[2] {0.1, -0.2}, nodes_truenodeids=[1, 0], nodes_trueleafs=[0, 1], nodes_falsenodeids=[2, 1],
    nodes_falseleafs=[1, 1], leaf_targetids=[0, 1, 1], leaf_weights=float[3] {1, 2, 4}"""
LINEAR = "coefficients=[0.5, -1.0, 2.0, 0.3, -0.7, 1.5], intercepts=[0.1, -0.2, 0.3]"
MACHINE = """kernel_type="RBF", kernel_params=[0.4, 0.0, 3.0], support_vectors=[0.5, -1.0, 2.0, 0.3, -0.7, 1.5],
    coefficients=[1.0, -0.4, -0.6], rho=[0.1]"""


def ml(node, outputs="y", since=1, until=5, **values):
    return case(f"{outputs} = {ML}.{node}", since, until, **values or {"x": X})


CASES = [
    ml("ArrayFeatureExtractor(x, i)", x=X, i=ints(1, 0, 1)),
    ml("Binarizer<threshold=0.2>(x)"),
    ml("FeatureVectorizer<inputdimensions=[1, 3]>(x, x)"),
    ml("Imputer<imputed_value_int64s=[5, 6], replaced_value_int64=0>(x)", x=COUNTS),
    ml('Normalizer<norm="L2">(x)'),
    ml("Scaler<offset=[0.5, -1.0], scale=[2.0, 3.0]>(x)"),
    ml('CategoryMapper<cats_strings=["a", "b"], cats_int64s=[7, 3], default_int64=-2>(x)', x=WORDS),
    ml('CategoryMapper<cats_strings=["a", "b"], cats_int64s=[7, 3], default_string="c">(x)', x=COUNTS),
    ml('LabelEncoder<classes_strings=["a", "b"], default_int64=-2>(x)', until=1, x=WORDS),
    ml('LabelEncoder<classes_strings=["a", "b"], default_string="c">(x)', until=1, x=COUNTS),
    ml('LabelEncoder<keys_strings=["a", "b"], values_floats=[0.5, 2.0], default_float=9.0>(x)', since=2, x=WORDS),
    ml(
        "LabelEncoder<keys_tensor=int64[2] {7, 3}, values_tensor=double[2] {1, 2}, default_tensor=double[1] {9}>(x)",
        since=4,
        x=COUNTS,
    ),
    ml("OneHotEncoder<cats_int64s=[7, 0, 5]>(x)", x=COUNTS),
    ml('ZipMap<classlabels_strings=["b", "a"]>(x)'),
    ml(f"LinearRegressor<targets=3, {LINEAR}>(x)"),
    ml(f'LinearClassifier<classlabels_ints=[5, 2, 8], post_transform="SOFTMAX", {LINEAR}>(x)', "label, scores"),
    ml(f"SVMRegressor<n_supports=3, {MACHINE}>(x)"),
    ml(f'SVMClassifier<classlabels_strings=["b", "a"], vectors_per_class=[1, 2], {MACHINE}>(x)', "label, scores"),
    ml(f"TreeEnsembleRegressor<n_targets=3, {STUMPS}, {LEAVES.format('target')}>(x)", until=4),
    ml(f"TreeEnsembleClassifier<classlabels_int64s=[5, 2, 8], {STUMPS}, {LEAVES.format('class')}>(x)", "a, b", until=4),
    ml(f"TreeEnsemble<{ENSEMBLE}>(x)"),
]
