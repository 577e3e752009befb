"""The onnx package's node tests. Run as a script, it counts the passes and lists the failures by cause.

python tests/onnx/node_cases.py [--backend reference] [PATTERN]
"""

import argparse
import re
import warnings
from collections import defaultdict

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

import primir as pr
from primir.ir.types import DTYPES, is_float
from primir.onnx import backend as onnx_backend

ELEMENT_TYPES = {onnx.helper.np_dtype_to_tensor_dtype(dtype) for dtype in DTYPES.values()}


def cases():
    """Those whose inputs and outputs are all tensors of primir's dtypes."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        every = collect_testcases(None)
    return [
        case
        for case in every
        if all(
            v.type.tensor_type.elem_type in ELEMENT_TYPES
            for v in [*case.model.graph.input, *case.model.graph.output]
        )
    ]


def to_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def check(case, backend="cpu"):
    """Compares as the standard's runner does. Gives whether the program depends on its inputs' contents."""
    prepared = onnx_backend.prepare(case.model, backend=backend)
    for inputs, outputs in case.data_sets:
        results = prepared.run(list(map(to_array, inputs)))
        for result, expected in zip(results, map(to_array, outputs), strict=True):
            assert (result.dtype, result.shape) == (expected.dtype, expected.shape), "wrong type"
            if is_float(expected.dtype):
                rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
                wide = (array.astype(np.float64) for array in (result, expected))
                np.testing.assert_allclose(*wide, rtol=rtol, atol=case.atol)
            else:
                np.testing.assert_array_equal(result, expected)
    return bool(prepared.session.variants.fixed_values)


def cause_of(error):
    if isinstance(error, AssertionError):
        return "wrong type" if "wrong type" in str(error) else "different numbers"
    text = re.sub(
        r"^the model: | \(\d+, as in [^)]*\)|; export the model.*|\w+ node '[^']*':? ", "", str(error)
    )
    return text[:200] if isinstance(error, pr.Error) else f"{type(error).__name__}: {text[:200]}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the tests' names")
    parser.add_argument("--backend", default="cpu")
    options = parser.parse_args()
    chosen = [case for case in cases() if re.search(options.pattern, case.name)]
    failures, specialised = defaultdict(list), 0
    for case in chosen:
        try:
            specialised += check(case, options.backend)
        except Exception as error:
            failures[cause_of(error)].append(case.name.removeprefix("test_"))
    for cause, names in sorted(failures.items(), key=lambda item: -len(item[1])):
        print(f"{len(names):4}  {cause}\n      {' '.join(names)}")
    passed = len(chosen) - sum(map(len, failures.values()))
    print(f"{passed} of {len(chosen)} pass on {options.backend} with onnx {onnx.__version__}")
    print(f"{specialised} of them are compiled for the contents of an input, such as a list of axes")


if __name__ == "__main__":
    main()
