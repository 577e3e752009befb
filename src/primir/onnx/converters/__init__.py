"""One converter per ONNX op. Each names the ops that do the work, and holds no formula of its own."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
