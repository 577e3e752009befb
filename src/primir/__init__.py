"""primir: a tensor compiler. Its names load on first use, so importing it costs next to nothing."""

import importlib
import importlib.util
from typing import Any

__version__ = "0.1.0"

# These do not wait for the other names, nor the others for them.
_HOMES = dict.fromkeys(("find_nan", "profile", "report"), "primir.explain") | {
    "load": "primir.frontend.files"
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    if not name.startswith("__") and importlib.util.find_spec(f"primir.{name}"):
        return importlib.import_module(f"primir.{name}")
    if not name.startswith("__") or name in ("__all__", "__array_api_version__", "__array_namespace_info__"):
        globals().update(importlib.import_module("primir.frontend.namespace").public_names())
    if name in globals():
        return globals()[name]
    raise AttributeError(f"module 'primir' has no attribute {name!r}")


def __dir__() -> Any:
    return {*__getattr__("__all__"), *_HOMES}
