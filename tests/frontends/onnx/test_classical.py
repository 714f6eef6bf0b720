"""The domain `ai.onnx.ml`, against onnxruntime."""

import pickle

import numpy as np
import onnx
import pytest
from frontends.onnx.case import as_arrays
from onnx import helper, numpy_helper
from support import run_onnxruntime

import baton
from baton import onnx_backend
from baton.base.errors import BatonError, InputError, UnsupportedError
from baton.ops import interpreter

MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
POINTS = np.array([-np.inf, -2, -1e-40, -0.0, 0, 0.1, 1, 3, np.inf])  # So few that data and thresholds often tie.
FEATURES = 5
X = np.random.default_rng(0).choice([*POINTS, np.nan, 0.5], (300, FEATURES)).astype("float32")
SMOOTH = np.random.default_rng(0).standard_normal((40, FEATURES), np.float32)


def ml(op_type, inputs="x", outputs="y", **attributes):
    return helper.make_node(op_type, inputs.split(), outputs.split(), domain="ai.onnx.ml", **attributes)


def model_of(nodes, inputs, outputs=None, opset=3, **weights):
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), ["n", *x.shape[1:]])
        for name, x in inputs.items()
    ]
    names = outputs.split() if outputs else [name for node in nodes for name in node.output]
    stored = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "g", declared, [onnx.ValueInfoProto(name=name) for name in names], stored)
    opsets = [helper.make_opsetid("", 19), helper.make_opsetid("ai.onnx.ml", opset)]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets)


def assert_alike(actual, model, inputs):
    for (name, want), got in zip(run_onnxruntime(model, inputs).items(), actual, strict=True):
        got, want = as_arrays(got, want)
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, 1e-5, 1e-5, err_msg=name, strict=True)
        else:
            np.testing.assert_array_equal(got, want, name, strict=True)


def interpreted(model, inputs):
    """For what only the converter decides, which a compile would take ten times as long to show."""
    assert_alike(interpreter.run(baton.load(model), inputs).values(), model, inputs)


def compiled(model, inputs, **options):
    native = baton.compile(model, **options)
    assert_alike(native.run(inputs).values(), model, inputs)
    return native


def trees(role, targets_of, count=11, depth=4, low=-1.0, seed=0, features=range(FEATURES)):
    """The attributes of random trees. `targets_of` says for which targets a tree's leaves have weights."""
    rng, nodes, weights = np.random.default_rng(seed), [], []
    for tree in range(count):
        levels = [0]
        for number, level in enumerate(levels):
            if level == depth or rng.random() < 0.25:
                nodes.append((tree, number, 0, "LEAF", 0.0, 0, 0, 0))
                weights += [(tree, number, target, rng.uniform(low, 1) / 8) for target in targets_of(tree)]
                continue
            test = int(rng.choice(features)), str(rng.choice(MODES)), float(rng.choice(POINTS))
            nodes.append((tree, number, *test, len(levels), len(levels) + 1, int(rng.integers(2))))
            levels += [level + 1] * 2
    names = "treeids nodeids featureids modes values truenodeids falsenodeids missing_value_tracks_true"
    keys = [f"nodes_{name}" for name in names.split()] + [
        f"{role}_{n}" for n in ("treeids", "nodeids", "ids", "weights")
    ]
    return dict(zip(keys, [*zip(*nodes, strict=True), *zip(*weights, strict=True)], strict=True))


def forest(outputs="y", targets=1, targets_of=lambda tree: [0], depth=4, features=range(FEATURES), **attributes):
    tables = trees("target", targets_of, depth=depth, features=features)
    return ml("TreeEnsembleRegressor", "x", outputs, n_targets=targets, **tables | attributes)


@pytest.mark.parametrize("target", ["llvm", "c"])
def test_every_kind_of_test_and_leaf(target):
    nodes = [
        forest("deep", depth=11, base_values=[0.5]),
        forest("boosted", 3, lambda tree: [tree % 3], aggregate_function="AVERAGE"),
        forest("wide", 19, lambda tree: range(tree % 2, 18), aggregate_function="MIN"),
    ]
    compiled(model_of(nodes, {"x": X}), {"x": X}, target=target, shapes={"x": X.shape} if target == "c" else None)


def test_a_row_gets_the_same_bits_alone_and_on_any_threads():
    model = model_of([forest("deep", depth=11, base_values=[0.5])], {"x": X})
    one, three = (baton.compile(model, threads=threads) for threads in (1, 3))
    whole = three.run({"x": X})["deep"]
    np.testing.assert_array_equal(one.run({"x": X})["deep"], whole)
    np.testing.assert_array_equal([three.run({"x": row[None]})["deep"][0] for row in X], whole)
    assert one.run({"x": X[:0]})["deep"].shape == (0, 1)


def test_doubles_tell_apart_what_floats_do_not():
    tables = trees("target", lambda tree: [0])
    exact = {
        f"{name}_as_tensor": numpy_helper.from_array(np.array(tables.pop(name)))
        for name in ("nodes_values", "target_weights")
    }
    inputs = {"x": np.where(np.float32(0.1) == X, np.resize([0.1, 0.1 + 1e-12, 0.1 - 1e-12], X.shape), X)}
    compiled(model_of([ml("TreeEnsembleRegressor", n_targets=1, **tables, **exact)], inputs), inputs)


def test_one_target_takes_one_weight_from_a_leaf():
    node = ml("TreeEnsembleRegressor", n_targets=1, **trees("target", lambda tree: [0, 0, 0]))
    interpreted(model_of([node], {"x": X}), {"x": X})


def test_regressors_that_test_few_of_their_features():
    wide = {"x": np.random.default_rng(0).integers(-2, 4, (50, 100)).astype("float32")}
    nodes = [forest(name, 2, lambda tree: [0, 1], features=[7, 99], post_transform=name) for name in TRANSFORMS]
    nodes += [
        forest("most", 2, lambda tree: [tree % 2], aggregate_function="MAX", base_values=[1.0, 2.0]),
        forest("stumps", depth=0),
    ]
    nodes += [
        forest("lone", post_transform="LOGISTIC"),
        forest("z", base_values=[0.5], aggregate_function="AVERAGE", post_transform="PROBIT"),
    ]
    interpreted(model_of(nodes, wide), wide)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("low", [-1.0, 0.0])
def test_classifiers(transform, low):
    cases = [(2, scored, bases) for scored in ([0], [1], [0, 1]) for bases in range(3)] + [
        (3, [0, 1, 2], 3),
        (4, [1, 3], 0),
    ]
    for classes, scored, bases in cases:
        attributes = trees("class", lambda tree, scored=scored: scored, low=low) | {
            "base_values": [0.1, -0.2, 0.3][:bases] or None
        }
        node = ml(
            "TreeEnsembleClassifier",
            "x",
            "label scores",
            classlabels_int64s=[7, 3, 9, 4][:classes],
            post_transform=transform,
            **attributes,
        )
        node.name = f"{classes} {scored} {bases}"
        interpreted(model_of([node], {"x": X}), {"x": X})


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_newest_operator_tests_membership(dtype):
    node = ml(
        "TreeEnsemble",
        n_targets=2,
        tree_roots=[0, 3],
        nodes_modes=numpy_helper.from_array(np.uint8([6, 1, 6, 0])),
        nodes_featureids=[0, 1, 2, 3],
        nodes_splits=numpy_helper.from_array(np.array([0, 1, 0, 0], dtype)),
        nodes_truenodeids=[1, 0, 2, 4],
        nodes_trueleafs=[0, 1, 1, 1],
        nodes_falsenodeids=[2, 1, 3, 4],
        nodes_falseleafs=[0, 1, 1, 1],
        nodes_missing_value_tracks_true=[1, 0, 0, 0],
        membership_values=numpy_helper.from_array(np.array([1, 3, 40, np.nan, 2, 5, 6, np.nan], dtype)),
        leaf_targetids=[0, 1, 0, 1, 1],
        leaf_weights=numpy_helper.from_array(np.array([1, 2, 4, 8, 16], dtype)),
    )
    inputs = {"x": np.random.default_rng(0).choice([np.nan, 0, 1, 2, 3, 4, 5, 40], (200, 4)).astype(dtype)}
    interpreted(model_of([node], inputs, opset=5), inputs)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_truenodeids": [9, 0, 0]}, "node 9 of tree 0"),
        ({"nodes_featureids": [5, 0, 0]}, "feature 5, and its input has 5"),
        ({"nodes_values": [0.0]}, "differ in length"),
        ({"target_ids": [0, 1]}, "target 1 of 1"),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, "unknown mode 'BRANCH'"),
    ],
)
def test_a_damaged_tree_is_refused(change, message):
    node = ml("TreeEnsembleRegressor", **trees("target", lambda tree: [0], count=1, depth=1) | change)
    with pytest.raises(BatonError, match=message):
        baton.load(model_of([node], {"x": X}))


def numbers(count, seed=1):
    return np.random.default_rng(seed).standard_normal(count).tolist()


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_linear_models(transform):
    nodes = []
    for rows in (1, 2, 3):
        common = {"coefficients": numbers(rows * FEATURES), "intercepts": numbers(rows), "post_transform": transform}
        nodes.append(ml("LinearRegressor", "x", f"y{rows}", targets=rows, **common))
        nodes.append(
            ml("LinearClassifier", "x", f"a{rows} b{rows}", classlabels_ints=[5, 2, 8][: max(rows, 2)], **common)
        )
    interpreted(model_of(nodes, {"x": SMOOTH}), {"x": SMOOTH})


@pytest.mark.parametrize(
    ("kernel", "transform"), list(zip(["RBF", "LINEAR", "POLY", "SIGMOID"], TRANSFORMS, strict=True))
)
def test_support_vector_machines(kernel, transform):
    common = {"kernel_type": kernel, "kernel_params": [0.2, 0.5, 3.0], "support_vectors": numbers(6 * FEATURES)}
    common["post_transform"] = transform
    nodes = [
        ml("SVMRegressor", "x", f"y{n}", n_supports=6, coefficients=numbers(6), rho=[0.1], one_class=n, **common)
        for n in (0, 1)
    ]
    for counts in ([2, 4], [1, 3, 2]):
        classes = len(counts)
        pairs = classes * (classes - 1) // 2
        common |= {"classlabels_ints": [5, 2, 8][:classes], "rho": numbers(pairs, 2)}
        linear = {key: common[key] for key in ("classlabels_ints", "rho", "kernel_params")}
        nodes.append(
            ml("SVMClassifier", "x", f"e{classes} f{classes}", coefficients=numbers(classes * FEATURES), **linear)
        )
        machine = {"vectors_per_class": counts, "coefficients": numbers(6 * (classes - 1)), **common}
        nodes.append(ml("SVMClassifier", "x", f"a{classes} b{classes}", **machine))
        nodes.append(
            ml(
                "SVMClassifier",
                "x",
                f"c{classes} d{classes}",
                prob_a=numbers(pairs, 3),
                prob_b=numbers(pairs),
                **machine,
            )
        )
    interpreted(model_of(nodes, {"x": SMOOTH}), {"x": SMOOTH})


def test_features():
    inputs = {
        "x": np.vstack([SMOOTH, np.zeros((1, FEATURES), "float32")]),
        "gaps": X[:41],
        "k": np.arange(41)[:, None] % 5,
    }
    nodes = [
        ml("Scaler", "x", "scaled", offset=numbers(FEATURES), scale=numbers(FEATURES, 2)),
        ml("Scaler", "k", "shifted", offset=[0.5], scale=[2.0]),
        *(ml("Normalizer", "x", norm, norm=norm) for norm in ("MAX", "L1", "L2")),
        ml("Binarizer", "x", "signs", threshold=0.0),
        ml("Imputer", "gaps", "filled", imputed_value_floats=numbers(FEATURES), replaced_value_float=np.nan),
        ml("Imputer", "k", "known", imputed_value_int64s=[2**40], replaced_value_int64=3),
        ml("ArrayFeatureExtractor", "x picks", "picked"),
        ml("ArrayFeatureExtractor", "table k", "listed"),
        ml("FeatureVectorizer", "x x", "joined", inputdimensions=[2, 7]),
        ml("OneHotEncoder", "k", "hot", cats_int64s=[3, 1, 7]),
        ml("OneHotEncoder", "x", "truncated", cats_int64s=[0, -1]),
        ml("LabelEncoder", "gaps", "coded", keys_floats=[1.0, np.nan, 0.0], values_int64s=[4, 5, 6]),
        ml("LabelEncoder", "k", "weighed", keys_int64s=[4, 0], values_floats=[0.5, 1.5], default_float=9.0),
    ]
    interpreted(model_of(nodes, inputs, opset=4, picks=np.array([[4, 0]]), table=np.arange(5.0)), inputs)


WORDS = {"words": np.array([["b", "ü"], ["", "new"], ["a", "b"], ["'\"\n", "other"], ["new", "new"]], object)}


def pipeline():
    nodes = [
        helper.make_node("Split", ["words"], ["left", "right"], axis=1, num_outputs=2),
        helper.make_node("Equal", ["left", "right"], ["same"]),
        helper.make_node("Where", ["same", "filler", "right"], ["filled"]),
        ml("LabelEncoder", "filled", "renamed", keys_strings=["ü", "?"], values_strings=["b", "a"], default_string="c"),
        ml("CategoryMapper", "left", "number", cats_strings=["a", ""], cats_int64s=[10, 20]),
        ml("OneHotEncoder", "renamed", "hot", cats_strings=["a", "b", "c"]),
        helper.make_node("Flatten", ["hot"], ["x"]),
        ml(
            "LinearClassifier",
            "x",
            "label scores",
            coefficients=numbers(9),
            intercepts=numbers(3),
            classlabels_strings=["z", "é", "a"],
        ),
        ml("ZipMap", "scores", "by_name", classlabels_strings=["z", "é", "a"]),
        ml("ZipMap", "scores", "by_number", classlabels_int64s=[3, -1, 2]),
    ]
    return model_of(nodes, WORDS, "label by_name filled number by_number", filler=np.array("?", object))


def test_strings_and_maps_through_every_interface(tmp_path):
    native = compiled(model := pipeline(), WORDS)
    assert [(x.shape, x.dtype) for x in native.outputs[:2]] == [(("n",), "object")] * 2
    native.save(tmp_path / "model.baton")
    for other in (baton.load_compiled(tmp_path / "model.baton"), pickle.loads(pickle.dumps(native)), native.session()):
        assert_alike(other.run({"words": WORDS["words"].astype(str)}).values(), model, WORDS)
    assert_alike(baton.InferenceSession(model.SerializeToString()).run(None, WORDS), model, WORDS)
    assert_alike(onnx_backend.run_model(model, WORDS), model, WORDS)
    with pytest.raises(InputError, match="'words' holds int64 values, and the model expects strings"):
        native.run({"words": np.zeros((1, 2), "int64")})


def test_an_unknown_category_is_an_error_if_the_model_says_so():
    native = baton.compile(model_of([ml("OneHotEncoder", "words", cats_strings=["a"], zeros=0)], WORDS))
    assert native.run({"words": [["a", "a"]]})["y"].tolist() == [[[1], [1]]]
    with pytest.raises(BatonError, match="a category that it does not know"):
        native.run(WORDS)


def test_strings_are_not_taken_for_their_numbers():
    with pytest.raises(UnsupportedError, match="can only be moved, compared and looked up"):
        baton.load(model_of([helper.make_node("Cast", ["words"], ["y"], to=1)], WORDS))


def test_quantizing_keeps_the_labels_and_the_maps():
    labels = {"classlabels_strings": ["no", "yes"]}
    linear = ml("LinearClassifier", "x", "label p", coefficients=numbers(10), intercepts=[0.0, 0.0], **labels)
    model = model_of([linear, ml("ZipMap", "p", "maps", **labels)], {"x": SMOOTH}, "label maps")
    label, maps = baton.compile(baton.quantize(model, [SMOOTH], tolerance=1)).run({"x": SMOOTH}).values()
    assert label.tolist() == [max(row, key=row.get) for row in maps]
    expected = SMOOTH @ np.reshape(numbers(10), (2, FEATURES)).T
    np.testing.assert_allclose([[row["no"], row["yes"]] for row in maps], expected, atol=0.1)


def test_c_lists_what_the_numbers_stand_for(tmp_path):
    label, by_name, *_ = baton.export_c(pipeline(), tmp_path, shapes={"words": (1, 2)})["outputs"]
    assert by_name["columns"] == ["z", "é", "a"]
    assert f"{label['strings'].index('z')}: 'z'" in (tmp_path / "model.h").read_text()
    with pytest.raises(UnsupportedError, match="strings or maps, as this does in 'words'"):
        baton.save_onnx(baton.load(pipeline()), tmp_path / "model.onnx")
