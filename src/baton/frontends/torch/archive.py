"""Reading the .pt2 files of `torch.export.save`, as data.

`torch.export.load` unpickles the example inputs and some weights, evaluates sizes and guards as Python, imports the
modules that the file names, and loads any native code in it. So the archive is read here, and PyTorch is handed only
raw tensors and a graph whose every string has been checked.
"""

import ast
import json
import re
import zipfile
from typing import Any

import torch
from torch._export.serde import schema, serialize

from baton.base import files
from baton.base.errors import BatonError, FormatError, UnsupportedError
from baton.frontends.torch.registry import converter_for

_NAME = re.compile(r"\w*")
_TEXT = re.compile(r"[^'\"\\\x00-\x1f]*")  # It cannot leave the quotes that generated code puts around it.
_OPERATOR = re.compile(r"torch\.ops(\.\w+){2,3}|(_operator|math|torch)\.\w+")
_SYMPY = (
    "Abs Add And Eq Equality ExprCondPair Float GreaterThan Integer LessThan Max Min Mod Mul Ne Not Or Piecewise Pow "
    "Rational StrictGreaterThan StrictLessThan Symbol Unequality ceiling floor true false oo int_oo "
    "CeilDiv CeilToInt CleanDiv FloatPow FloatTrueDiv FloorDiv FloorToInt Identity IntTrueDiv ModularIndexing "
    "PowByNatural PythonMod RoundDecimal RoundToInt ToFloat TruncToFloat TruncToInt Where "
    "IsNonOverlappingAndDenseIndicator OpaqueUnaryFn_sqrt OpaqueUnaryFn_log2"
)
_ARITHMETIC = (ast.Expression, ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop, ast.keyword, ast.Load)
_FOLDERS = ("weights", "constants")
_ELSEWHERE = "if you trust the file, open it with torch.export.load and hand the program to baton.from_torch"


def read(path: files.PathLike) -> tuple[Any, list[str]]:
    """The ExportedProgram in a file, and apart from it, so that PyTorch never runs them, its guards."""
    try:
        with files.reading(path) as file, zipfile.ZipFile(file) as archive:
            return _program(archive, str(path))
    except BatonError:
        raise
    except Exception as error:
        raise FormatError(f"{path} is truncated or damaged, or is not a .pt2 file: {error}") from error


def _program(archive: zipfile.ZipFile, source: str) -> tuple[Any, list[str]]:
    names = archive.namelist()
    models = {match[2]: match[1] for name in names if (match := re.fullmatch(r"([^/]*/)models/([^/]+)\.json", name))}
    if "serialized_exported_program.json" in names:
        raise UnsupportedError(f"{source} is from an early PyTorch, which pickled the weights; {_ELSEWHERE}")
    if not models:
        raise FormatError(f"{source} holds no exported program; write one with torch.export.save")
    if len(models) > 1 and "model" not in models:
        raise UnsupportedError(f"{source} holds several programs: {', '.join(map(repr, models))}")
    name = "model" if "model" in models else next(iter(models))
    root = models[name]
    if f"{root}data/weights/{name}_weights_config.json" not in names:
        raise UnsupportedError(f"{source} is from an early PyTorch, which pickled the weights; {_ELSEWHERE}")
    weights, constants = (_tensors(archive, f"{root}data/{kind}/", f"{name}_{kind}", source) for kind in _FOLDERS)

    stored = json.loads(archive.read(f"{root}models/{name}.json"))
    guards = list(map(str, stored.pop("guards_code", ())))
    program = serialize._dict_to_dataclass(schema.ExportedProgram, _screened("", stored))
    loaded = serialize.ExportedProgramDeserializer().deserialize(program, weights, constants, b"")
    return loaded, guards


def _tensors(archive: zipfile.ZipFile, folder: str, stem: str, source: str) -> dict[str, Any]:
    memories: dict[str, bytearray] = {}
    tensors = {}
    for name, entry in json.loads(archive.read(f"{folder}{stem}_config.json"))["config"].items():
        if entry["use_pickle"]:
            raise UnsupportedError(f"{source} holds {name!r} as a pickle, which could run code; {_ELSEWHERE}")
        meta, member = entry["tensor_meta"], entry["path_name"]
        if member not in memories:
            memories[member] = bytearray(archive.read(folder + member))
        dtype = serialize.deserialize_scalar_type(meta["dtype"])
        shape, strides = ([size["as_int"] for size in meta[key]] for key in ("sizes", "strides"))
        if 0 in shape:
            tensor = torch.zeros(shape, dtype=dtype)
        else:
            flat = torch.frombuffer(memories[member], dtype=dtype)
            tensor = flat.as_strided(shape, strides, meta["storage_offset"]["as_int"])
        tensors[_checked(name, _TEXT)] = torch.nn.Parameter(tensor, False) if entry["is_param"] else tensor
    return tensors


def _checked(text: str, pattern: re.Pattern[str]) -> str:
    if not pattern.fullmatch(text):
        raise ValueError(f"{text[:80]!r} is not a name that PyTorch writes")
    return text


def _screened(key: str, value: Any) -> Any:
    """A part of the program's JSON, without anything that PyTorch would run as code."""
    if key in ("device", "as_device"):
        return {"type": "cpu", "index": None}
    if key == "metadata":
        return {name: str(text) for name, text in value.items() if name in ("nn_module_stack", "torch_fn")}
    if isinstance(value, dict):
        is_table = key.endswith("_values") or key in ("range_constraints", "treespec_namedtuple_fields")
        return {_checked(name, _TEXT): _screened("" if is_table else name, item) for name, item in value.items()}
    if isinstance(value, list):
        return [_screened(key, item) for item in value]
    if not isinstance(value, str):
        return value
    if key in ("in_spec", "out_spec"):
        version, spec = json.loads(value)
        return json.dumps([version, _plain_containers(spec)])
    if key == "expr_str":
        return _formula(value)
    if key in ("target", "as_operator"):
        return _operator(value)
    return _checked(value, _NAME if key in ("name", "as_name", "forward_arg_names", "user_input_name") else _TEXT)


def _operator(name: str) -> str:
    target = serialize.GraphModuleDeserializer.deserialize_operator(None, _checked(name, _OPERATOR))
    if isinstance(target, str):
        raise UnsupportedError(f"the program uses {name}, which is not among PyTorch's own operators")
    if isinstance(target, torch._ops.OpOverload):
        allowed = all(argument.name != "filename" for argument in target._schema.arguments)
    else:
        allowed = name.startswith(("torch.ops.higher_order.", "_operator.getitem")) or bool(converter_for(target))
    if not allowed:
        raise UnsupportedError(f"the program uses {name}, which is not supported")
    return name


def _formula(text: str) -> str:
    """A size, which SymPy reads with `eval`: only its constructors, numbers and the names of symbols may be in it."""
    nodes = list(ast.walk(ast.parse(text, mode="eval")))
    labels = [n.args[0] for n in nodes if isinstance(n, ast.Call) and ast.unparse(n.func) in ("Symbol", "Float")]
    for node in nodes:
        match node:
            case ast.Call(func=ast.Name()) | ast.Constant(int() | float()):
                continue
            case ast.Name(name) if name in _SYMPY.split() or re.fullmatch(r"[a-z]{1,2}\d+", name):
                continue
            case ast.Constant(str() as label) if node in labels and re.fullmatch(r"[\w.+-]+", label):
                continue
        if not isinstance(node, _ARITHMETIC):
            raise ValueError(f"{text[:80]!r} is not a size")
    return text


def _plain_containers(spec: dict[str, Any]) -> dict[str, Any]:
    """The nesting of inputs or outputs, in dicts and tuples: the classes that it names need not be importable."""
    if spec["type"] is None:
        return {"type": None, "context": None, "children_spec": []}
    children, keys = list(map(_plain_containers, spec["children_spec"])), spec["context"]
    keys = json.loads(keys) if isinstance(keys, str) and keys.startswith("[") else None
    keys = keys[0] if keys and isinstance(keys[0], list) else keys
    if keys is None or len(keys) != len(children):
        return {"type": "builtins.tuple", "context": "null", "children_spec": children}
    names = [key if isinstance(key, int) else re.sub(r"\W", "_", str(key)) for key in keys]
    return {"type": "builtins.dict", "context": json.dumps(names), "children_spec": children}
