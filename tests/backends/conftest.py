import ctypes
import itertools

import llvmlite.binding as llvm
import pytest

import primir as pr
from primir.backends.cpu.machine import Library, _target_machine, host

_numbers = itertools.count()


@pytest.fixture
def declare(tmp_path):
    """Declares one op from its record, under a name that no other test has."""

    def declare(record):
        name = f"custom{next(_numbers)}"
        (tmp_path / "ops.yaml").write_text(f"{name}: {record}")
        return getattr(pr.load_ops(tmp_path / "ops.yaml"), name)

    return declare


@pytest.fixture(autouse=True)
def no_kernel_outlives_its_test():
    before = pr.registered_kernels()
    yield
    for op, keys in pr.registered_kernels().items():
        for backend, layout, dtype in set(keys) - set(before.get(op, ())):
            pr.unregister_kernel(op, backend=backend, layout=layout, dtype=None if dtype == "any" else dtype)


@pytest.fixture
def native():
    """A pointer to the function `kernel` in LLVM's text, which needs no C compiler."""

    def compile(text):
        code = _target_machine(host()).emit_object(llvm.parse_assembly(text))
        library = Library(code, ["kernel"], {})
        function = ctypes.CFUNCTYPE(ctypes.c_int)(library["kernel"])
        function.library = library
        return function

    return compile
