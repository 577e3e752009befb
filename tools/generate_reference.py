"""Writes the `.pyi` stubs and docs/ops.md from the op records: `python tools/generate_reference.py`."""

import inspect
import math
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from primir.frontend.namespace import public_names
from primir.ops.operator import Operator
from primir.ops.records import TRAITS
from primir.ops.registry import exports, operators

ROOT = Path(__file__).parent.parent
STUBS = {"pr": "__init__", "nn": "nn", "linalg": "linalg", "random": "random"}
SUBMODULES = ("linalg", "nn", "onnx", "optim", "random", "tree")
# `primir.bool` hides the built-in. Any other argument may be an array, a traced tensor or a symbolic size.
PLAIN_TYPES = {"bool": "builtins.bool", "int": "int", "float": "float", "str": "str", "None": "None"}


class Text(str):
    """Source text, which a signature prints without quotes."""

    __repr__ = str.__str__


class Function(NamedTuple):
    name: str
    function: Any

    @property
    def doc(self) -> str:
        return inspect.getdoc(self.function) or ""

    @property
    def summary(self) -> str:
        return " ".join(self.doc.partition("\n\n")[0].split()).replace("|", "\\|")

    @property
    def kind(self) -> str:
        if not isinstance(self.function, Operator):
            return ""
        return "primitive" if "primitive" in self.function.definition.traits else "composite"

    @property
    def traits(self) -> list[str]:
        return sorted(self.function.definition.traits - {"primitive"}) if self.kind else []

    def signature(self, typed: bool) -> str:
        parameters = [
            parameter.replace(
                annotation=Text(self._type(parameter)) if typed else parameter.empty,
                default=_default(parameter.default, typed),
            )
            for parameter in inspect.signature(self.function).parameters.values()
        ]
        return str(inspect.Signature(parameters))

    def _type(self, parameter: inspect.Parameter) -> str:
        annotation = parameter.annotation
        if annotation is parameter.empty and self.kind and parameter.name in self.function.definition.attrs:
            annotation = self.function.definition.attrs[parameter.name].kind
            annotation += " | None" if parameter.default is None else ""
        options = getattr(annotation, "__name__", str(annotation)).split(" | ")
        return " | ".join(map(PLAIN_TYPES.get, options)) if PLAIN_TYPES.keys() >= set(options) else "Any"


def _default(value: Any, typed: bool) -> Any:
    if value is inspect.Parameter.empty:
        return value
    is_literal = value is None or isinstance(value, int | str | tuple)
    if is_literal or (isinstance(value, float) and math.isfinite(value)):
        return value
    return Text("..." if typed else getattr(value, "__name__", value))


def functions_in(namespace: str) -> list[Function]:
    return [Function(*item) for item in sorted(exports[namespace].items())]


def other_names() -> dict[str, Any]:
    """The names of `primir` that are not array functions, as imports by module and as typed variables."""
    imports, variables = defaultdict(list), {}
    for name, value in sorted(public_names().items()):
        if name in exports["pr"] or name in ("__all__", "primitives"):
            continue
        if getattr(value, "__module__", "").startswith("primir."):
            imports[value.__module__].append(name)
        else:
            kind = "None" if value is None else type(value).__name__
            variables[name] = "type[Any]" if isinstance(value, type) else PLAIN_TYPES.get(kind, "Any")
    imports["primir.explain"] = ["find_nan", "profile", "report"]
    return {"imports": imports, "variables": variables, "submodules": SUBMODULES}


def generated() -> dict[Path, str]:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    files = {
        ROOT / "src" / "primir" / f"{module}.pyi": templates.get_template("stub.pyi.jinja").render(
            functions=functions_in(namespace), package=other_names() if namespace == "pr" else None
        )
        for namespace, module in STUBS.items()
    }
    files[ROOT / "docs" / "ops.md"] = templates.get_template("ops.md.jinja").render(
        namespaces={
            namespace: [f for f in functions_in(namespace) if not f.name.startswith("_")]
            for namespace in (*STUBS, "internal")
        },
        kinds=[Function(*item).kind for item in operators.items() if item[1].record.namespace != "user"],
        traits=TRAITS,
    )
    return files


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, encoding="utf-8")
        print(f"wrote {path.relative_to(ROOT)}")
