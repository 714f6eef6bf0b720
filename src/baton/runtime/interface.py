"""What an ONNX model declares of itself, as data that can be read without the `onnx` package."""

import json
from dataclasses import asdict, dataclass
from typing import Any

DeclaredShape = list[int | str | None]  # A size, the name of one that is open, or None for one that has no name.


@dataclass(frozen=True)
class Declared:
    """An input or output."""

    name: str
    type: str  # As ONNX writes it, such as "tensor(float)" or "seq(map(string,tensor(float)))". Empty if not stated.
    dtype: str | None  # NumPy's name, for a tensor.
    shape: DeclaredShape | None


@dataclass(frozen=True)
class Interface:
    inputs: list[Declared]
    outputs: list[Declared]
    defaults: list[Declared]  # The inputs that have an initializer.
    metadata: dict[str, Any]
    side_files: list[str]  # Relative to the model's folder.
    outline: str  # In hex, an ONNX model that has the inputs' shapes and nothing else.

    def to_json(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @staticmethod
    def from_json(text: bytes) -> "Interface":
        stored = json.loads(text)
        values = {key: [Declared(**each) for each in stored[key]] for key in ("inputs", "outputs", "defaults")}
        return Interface(**stored | values)
