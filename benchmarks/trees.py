"""Tree ensembles against onnxruntime: the whole call of `InferenceSession.run`, on 1,000 rows and on one."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from engines import onnxruntime_session
from measuring import command_line, in_turns, print_header, print_row

import baton

FEATURES, ROWS, TRAINING_ROWS = 30, 1000, 5000
# The library, the estimator, its number of classes (0 to regress), and its parameters.
MODELS: dict[str, tuple[str, str, int, dict[str, Any]]] = {
    "boosting_60x3": ("sklearn", "GradientBoostingRegressor", 0, {"n_estimators": 60, "max_features": 5}),
    "boosting_100x3": ("sklearn", "GradientBoostingClassifier", 2, {"n_estimators": 100, "max_features": 5}),
    "xgboost_100x6": ("xgboost", "XGBClassifier", 2, {"n_estimators": 100}),
    "xgboost_300x6": ("xgboost", "XGBClassifier", 5, {"n_estimators": 60}),
    "lightgbm_100": ("lightgbm", "LGBMClassifier", 2, {"n_estimators": 100, "verbose": -1}),
    "lightgbm_300": ("lightgbm", "LGBMRegressor", 0, {"n_estimators": 300, "verbose": -1}),
    "forest_60x6": ("sklearn", "RandomForestClassifier", 3, {"n_estimators": 60, "max_depth": 6}),
    "forest_100": ("sklearn", "RandomForestClassifier", 2, {"n_estimators": 100}),
    "forest_300": ("sklearn", "RandomForestClassifier", 10, {"n_estimators": 300}),
    "forest_100_regressor": ("sklearn", "RandomForestRegressor", 0, {"n_estimators": 100, "max_features": 5}),
}


def data(classes: int, has_gaps: bool) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((ROWS + TRAINING_ROWS, FEATURES), np.float32)
    y = np.tanh(x @ rng.standard_normal((FEATURES, 8)) / 3).sum(1) + x[:, 0] * x[:, 1]
    x[rng.random(x.shape) < 0.03 * has_gaps] = np.nan
    return x, np.argsort(np.argsort(y)) * classes // len(y) if classes else y


def exported(library: str, estimator: str, params: dict[str, Any], x: np.ndarray, y: np.ndarray) -> bytes:
    """With the exporter's defaults, so most classifiers end in ZipMap."""
    import lightgbm
    import onnxmltools
    import skl2onnx
    import xgboost
    from onnxmltools.convert.common.data_types import FloatTensorType
    from sklearn import ensemble

    family = {"sklearn": ensemble, "xgboost": xgboost, "lightgbm": lightgbm}[library]
    model = getattr(family, estimator)(random_state=0, **params).fit(x, y)
    if library == "sklearn":
        return skl2onnx.to_onnx(model, x[:1]).SerializeToString()
    convert = getattr(onnxmltools, f"convert_{library}")
    return convert(model, initial_types=[("X", FloatTensorType([None, FEATURES]))]).SerializeToString()


def as_array(output: Any) -> np.ndarray:
    return np.array([list(row.values()) for row in output]) if isinstance(output, list) else output


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("folder", type=Path, help="where the models are kept; those that it lacks are trained")
    parser.add_argument("--only", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=6)
    args = parser.parse_args()
    options = baton.SessionOptions()
    options.intra_op_num_threads = args.threads
    args.folder.mkdir(parents=True, exist_ok=True)
    columns = (column for rows in (f"{ROWS:,} rows", "one row") for column in (f"{rows}: onnxruntime", "Baton", "gain"))
    print_header(["model"], ["classes", *columns, "difference"])
    for name in args.only:
        (library, estimator, classes, params), path = MODELS[name], args.folder / f"{name}.onnx"
        x, y = data(classes, has_gaps=library != "sklearn")
        if not path.exists():
            path.write_bytes(exported(library, estimator, params, x[ROWS:], y[ROWS:]))
        sessions = onnxruntime_session(path, args.threads), baton.InferenceSession(path, options)
        theirs, ours = (session.run(None, {"X": x[:ROWS]})[-1] for session in sessions)
        cells = []
        for rows in (ROWS, 1):
            runs = [partial(session.run, None, {"X": x[:rows]}) for session in sessions]
            times = 1e6 * in_turns(runs, args.rounds, turn=0.04).min(0)
            cells += [*(f"{each:,.{int(rows == 1)}f}" for each in times), f"{times[0] / times[1]:.1f}"]
        difference = np.abs(as_array(ours) - as_array(theirs)).max()
        print_row(name + " *" * isinstance(ours, list), classes or "", *cells, f"{difference:.0e}")


if __name__ == "__main__":
    main()
