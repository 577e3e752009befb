"""A program for each case, for a model in which a rank or an axis depends on the inputs."""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Mapping

import numpy as np

from primir.frontend.importing.static import NotStatic
from primir.frontend.program import Program
from primir.frontend.tracing import frozen_copy
from primir.onnx.importer import import_model
from primir.onnx.model import Model

_MAX_KEPT = 32
# A larger input is data, not a setting: every call would compile anew.
_MAX_FIXED_ELEMENTS = 4096


class Variants:
    """Fixes as little as the importer asks for. Nearly every model needs nothing fixed."""

    def __init__(self, model: Model, backend: str = "cpu") -> None:
        self.model, self.backend = model, backend
        self.fixed_values: set[str] = set()
        """The inputs whose contents select the program."""
        self.fixed_shapes = False
        self._programs: OrderedDict[Hashable, Program] = OrderedDict()
        self._lock = threading.Lock()

    def program_for(self, feed: Mapping[str, np.ndarray]) -> Program:
        with self._lock:
            while True:
                try:
                    return self._cached(feed)
                except NotStatic as need:
                    if not self._fix_more(need, feed):
                        raise

    def _fix_more(self, need: NotStatic, feed: Mapping[str, np.ndarray]) -> bool:
        if need.shapes and feed and not self.fixed_shapes:
            self.fixed_shapes = True
            return True
        names = need.values - self.fixed_values
        if not names or any(name not in feed or feed[name].size > _MAX_FIXED_ELEMENTS for name in names):
            return False
        self.fixed_values |= names
        return True

    def _cached(self, feed: Mapping[str, np.ndarray]) -> Program:
        # Giving its shape makes an input of a weight that the model lists among its inputs.
        shaped = feed.keys() if self.fixed_shapes else feed.keys() & self.model.body.initializers.keys()
        shapes = {name: feed[name].shape for name in sorted(shaped)}
        values = {name: frozen_copy(feed[name]) for name in sorted(self.fixed_values & feed.keys())}
        key = (*shapes.items(), *((name, a.dtype, a.shape, a.tobytes()) for name, a in values.items()))
        if key not in self._programs:
            self._programs[key] = Program(import_model(self.model, shapes, values), self.backend)
            if len(self._programs) > _MAX_KEPT:
                self._programs.popitem(last=False)
        self._programs.move_to_end(key)
        return self._programs[key]
