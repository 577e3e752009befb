"""Reads a `.json` file and the parameters beside it into a `Model`, or says why they are not one."""

import json
import math
from pathlib import Path
from typing import Any

from primir.errors import Error, FormatError, UnsupportedError
from primir.frontend.importing.encodings import refuse_lfs_pointer
from primir.frontend.importing.limits import MAX_NESTING, MAX_NODES, check_shape
from primir.ir.types import DTYPES
from primir.paddle.model import ABSENT, Block, Declared, Model, Node, Parameter
from primir.paddle.parameters import read_parameters

_DIALECTS = {"0": "builtin.", "1": "", "2": "cf.", "3": "custom_op.", "4": "distributed."}
_ELEMENTS = {
    "bool": "bool",
    "index": "int64",
    "ui8": "uint8",
    "bf16": "bfloat16",
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
}
_NON_FINITE = {"NaN": math.nan, "INF": math.inf, "-INF": -math.inf}
# These do not bear on a result, or as with `dtype`, the result's type says the same.
_BOOKKEEPING = frozenset(
    [
        "chunk_id",
        "dtype",
        "force_cpu",
        "infer_flags",
        "op_callstack",
        "op_device",
        "op_namescope",
        "op_role",
        "op_role_var",
        "origin_id",
        "out_dtype",
        "persistable",
        "place",
        "stop_gradient",
        "struct_name",
        "sym_shape_str",
        "use_cudnn",
        "use_mkldnn",
    ]
)
# An op whose name ends in an underscore overwrites its first operand, except for these.
_OVERWRITTEN = {"assign_out_": 1, "batch_norm_": None, "sync_batch_norm_": None, "rnn_": None}
_OVERWRITTEN |= {"share_data_": None, "array_pop": 0}


def read_model(path: Path) -> Model:
    try:
        path = _program_file(path)
        document = _document(path)
        try:
            return _Reader().model(document, path)
        except Error as error:
            error.args = (f"{path}: {error}",)
            raise
        except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
            raise FormatError(f"{path} is damaged ({error!r}); download or save it again") from None
    except OSError as error:
        raise FormatError(f"cannot read {error.filename or path}: {error.strerror}") from None


def _program_file(path: Path) -> Path:
    """The .json file that a path stands for: itself, a file beside it, its prefix or its folder."""
    if path.suffix.lower() == ".json":
        return path
    beside = path.suffix.lower() in (".pdiparams", ".pdmodel")
    prefix = path.with_suffix("") if beside else path
    if path.is_dir() and not Path(f"{path}.json").is_file():
        prefix = _only_model(path)
    new, old = Path(f"{prefix}.json"), Path(f"{prefix}.pdmodel")
    if old.is_file() and not new.is_file():
        raise FormatError(
            f"{old} is in the format of Paddle 2; export the model again with Paddle 3, which writes a .json "
            "file, or convert it with paddle.pir.translate_to_pir as primir's docs/paddle.md shows"
        )
    return new


def _only_model(folder: Path) -> Path:
    """A published folder also holds a config.json and the like, which have no parameters beside them."""
    files = sorted(file for file in folder.iterdir() if file.suffix in (".json", ".pdmodel"))
    paired = [file for file in files if file.with_suffix(".pdiparams").exists()]
    names = list(dict.fromkeys(file.stem for file in paired or filter(_is_program, files)))
    if len(names) != 1:
        problem = f"several Paddle models, so name one of {names}" if names else "no Paddle model"
        raise FormatError(f"the folder {folder} holds {problem}")
    return folder / names[0]


def _is_program(file: Path) -> bool:
    return file.suffix == ".pdmodel" or (file.is_file() and b'"base_code"' in file.read_bytes())


def _document(path: Path) -> Any:
    data = path.read_bytes()
    refuse_lfs_pointer(data[:64], path)
    try:
        document = json.loads(data)
    except RecursionError:
        raise FormatError(f"{path} is nested too deeply to be a Paddle model") from None
    except ValueError as error:
        raise FormatError(f"{path} is truncated or not JSON ({error}); download or save it again") from None
    match document:
        case {"base_code": {"magic": "pir"}, "program": program}:
            return program
    raise FormatError(f"{path} is JSON, but not a model that Paddle 3's paddle.jit.save wrote")


class _Reader:
    def __init__(self) -> None:
        self.types: dict[int, Declared] = {}
        self.overwrites: dict[int, int] = {}
        self.inputs: dict[int, str] = {}
        self.parameters: dict[int, str] = {}
        self.saved: dict[str, Declared] = {}
        self.outputs: list[tuple[int, str, int]] = []
        self.count = 0

    def model(self, program: Any, path: Path) -> Model:
        (region,) = program["regions"]
        block = self._block(region, 0)
        if not self.outputs:
            raise FormatError("it has no outputs; save it for inference, with paddle.jit.save")
        _, names, yields = map(list, zip(*sorted(self.outputs)))
        arrays = read_parameters(path.with_suffix(".pdiparams"), self.saved) if self.saved else {}
        parameters = {number: Parameter(name, arrays.get(name)) for number, name in self.parameters.items()}
        return Model(str(path), block._replace(yields=yields), self.types, self.inputs, parameters, names)

    def _block(self, region: Any, depth: int) -> Block:
        if depth > MAX_NESTING:
            raise FormatError(f"branches and loops are nested more than {MAX_NESTING} deep")
        (block,) = region["blocks"] or [{"args": [], "ops": []}]
        arguments = [self._define(argument["#"], argument["TT"]) for argument in block["args"]]
        nodes: list[Node] = []
        yields: list[int] = []
        for op in block["ops"]:
            self.count += 1
            if self.count > MAX_NODES:
                raise FormatError(f"it has more than {MAX_NODES:,} ops")
            if op["#"] == "p":
                self._parameter(op)
                continue
            match node := self._node(op, depth):
                case Node("data" | "feed"):
                    self.inputs[self._tensor(*node.results)] = _checked(node.attributes["name"], str)
                case Node("fetch", [operand], _, {"col": int(column), "name": str(name)}):
                    self.outputs.append((column, name, operand))
                case Node("cf.yield"):
                    yields = node.operands
                case _:
                    nodes.append(node)
        return Block(arguments, nodes, yields)

    def _parameter(self, op: Any) -> None:
        number = self._tensor(self._define(op["O"]["%"], op["O"]["TT"]))
        self.parameters[number] = name = _checked(op["A"][3], str)
        persistable = op["OA"][0] if op.get("OA") else "__non_persistable" not in name
        if persistable:
            self.saved[name] = self.types[number]

    def _node(self, op: Any, depth: int) -> Node:
        dialect, _, name = op["#"].partition(".")
        name = _DIALECTS.get(dialect, f"{dialect}.") + name
        operands = [self.overwrites.get(_checked(x["%"], int), x["%"]) for x in op["I"]]
        results = [self._define(y["%"], y["TT"]) for y in op["O"]]
        if (position := _OVERWRITTEN.get(name, 0 if name.endswith("_") else None)) is not None:
            self.overwrites[results[0]] = operands[position]
            results[0] = operands[position]
        given = {_checked(attribute["N"], str): attribute["AT"] for attribute in op.get("A") or ()}
        attributes = {key: _attribute(value) for key, value in given.items() if key not in _BOOKKEEPING}
        layer = _checked(given["struct_name"]["D"], str) if "struct_name" in given else ""
        regions = [self._block(region, depth + 1) for region in op.get("regions", ())]
        return Node(name.removesuffix("_"), operands, results, attributes, regions, layer)

    def _define(self, number: Any, type: Any) -> int:
        match type:
            case {"#": "0.t_dtensor" | "1.t_dense_tensor_array", "D": [{"#": str(element)}, sizes, *_]}:
                # An unused result may have no element type.
                if element != "NULL" and _checked(number, int) != ABSENT:
                    self.types[number] = _declared(element.removeprefix("0.t_"), sizes)
        return _checked(number, int)

    def _tensor(self, number: int) -> int:
        if number not in self.types:
            raise UnsupportedError("it has an input or a parameter that is not a dense tensor")
        return number


def _declared(element: str, sizes: Any) -> Declared:
    if element not in _ELEMENTS:
        raise UnsupportedError(f"the element type {element!r} is not supported")
    shape = tuple(size if _checked(size, int) >= 0 else None for size in sizes)
    check_shape(shape, "a tensor")
    return Declared(DTYPES[_ELEMENTS[element]], shape)


def _attribute(attribute: Any) -> Any:
    """Numbers come in 32 or 64 bits, by the version of the file. Python's hold both."""
    match attribute:
        case {"VD": name}:
            return _NON_FINITE[name]
        case {"#": "0.a_array", "D": items}:
            return list(map(_attribute, items))
        case {"#": "1.a_scalar", "D": [_, value]}:
            return _attribute({"D": value})
        case {"D": int(number)} if number.bit_length() > 64:
            raise ValueError("an integer has more than 64 bits")
    return attribute.get("D")


def _checked(value: Any, kind: type) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"{type(value).__name__} in place of {kind.__name__}")
    return value
