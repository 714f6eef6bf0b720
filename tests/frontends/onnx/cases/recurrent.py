import numpy as np
from frontends.onnx.case import case, fixed, ints, tensor, weight

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(kind, attributes="", inputs="x, w, r, b", hidden=11, steps=5, batch=3):
    count, small = 2 if "bidirectional" in attributes else 1, (-(hidden**-0.5), hidden**-0.5)
    values = {
        "x": tensor(steps, batch, 6),
        "w": weight(count, GATES[kind] * hidden, 6, within=(-0.5, 0.5)),
        "r": weight(count, GATES[kind] * hidden, hidden, within=small),
        "b": weight(count, 2 * GATES[kind] * hidden),
        "n": np.array([5, 0, 2], "int32"),
        "h": tensor(count, batch, hidden),
        "c": tensor(count, batch, hidden),
        "p": weight(count, 3 * hidden),
    }
    outputs = "y, yh, yc" if kind == "LSTM" else "y, yh"
    nodes = f"{outputs} = {kind}<hidden_size={hidden}{', ' * bool(attributes)}{attributes}>({inputs})"
    return case(nodes, since=14, until=14, **{name: values[name] for name in inputs.split(", ") if name in values})


BOTH = 'direction="bidirectional"'


def quantized_lstm(dtype, middle, *columns):
    """onnxruntime's own operator rounds the data too, so the answer is that of an LSTM on the weights' values."""
    values, plain, attributes = {"x": tensor(5, 3, 6)}, "", '<hidden_size=8, direction="bidirectional">'
    for name, depth in {"w": 6, "r": 8}.items():
        values[name] = weight(2, depth, 32, dtype=dtype, within=(middle - 60, middle + 60))
        values[f"{name}s"] = weight(2, *columns, within=(0.004, 0.008))
        values[f"{name}z"] = fixed(np.full((2, *columns), middle), dtype)
        plain += f"""{name}1 = Cast<to=1>({name}) {name}2 = Cast<to=1>({name}z) {name}3 = Reshape({name}2, by_column)
            {name}4 = Sub({name}1, {name}3) {name}5 = Reshape({name}s, by_column) {name}6 = Mul({name}4, {name}5)
            {name}7 = Transpose<perm=[0, 2, 1]>({name}6) """
    nodes = f'y, h = com.microsoft.DynamicQuantizeLSTM{attributes}(x, w, r, "", "", "", "", "", ws, wz, rs, rz)'
    return case(nodes, 21, 21, f"{plain} y, h = LSTM{attributes}(x, w7, r7)", by_column=ints(2, 1, -1), **values)


CASES = [
    quantized_lstm("uint8", 120),
    quantized_lstm("int8", 0, 32),
    layer("LSTM", inputs="x, w, r", hidden=264, batch=1),  # Wide enough to share each step among the threads.
    layer("LSTM", f"{BOTH}, clip=0.8", "x, w, r, b, n, h, c, p", steps=("t", 5)),
    layer(
        "LSTM",
        'direction="reverse", input_forget=1, activations=["HardSigmoid", "Softsign", "Elu"], '
        "activation_alpha=[0.3, 0.7], activation_beta=[0.4]",
    ),
    layer("GRU", f"{BOTH}, clip=0.8", "x, w, r, b, n, h"),
    layer("GRU", "linear_before_reset=1", 'x, w, r, b, "", h', steps=("t", 4), batch=("n", 35)),
    layer("RNN", f'{BOTH}, activations=["Relu", "Tanh"]', "x, w, r, b, n, h"),
    layer("RNN", 'activations=["ScaledTanh"], activation_alpha=[0.5], activation_beta=[2.0], clip=0.7'),
]
