"""Kernels compile for every vector unit, and the verifier checks what a kernel op says of itself."""

import numpy as np
import pytest

import primir as pr
from primir.backends.cpu.machine import compile_object
from primir.kernels import target
from primir.runtime.compiler import EXPORTED, build_module
from primir.runtime.support import support_module
from primir.transforms.broadcasts import Assumptions
from tests.fuzz import machines

ELF_MACHINES = {"x86_64": 62, "aarch64": 183}


def every_kind_of_kernel(x, w, index):
    def loss(w):
        hidden = pr.nn.gelu(x @ w)
        return pr.sum(pr.nn.softmax(pr.segment_sum(hidden, index, 5))[index] * pr.sin(hidden))

    joined = pr.concat([x, x * x]).astype("float16")
    halved = pr.scan(lambda total, row: (total / 2 + row, None), x[0], x)[0]
    return pr.grad(loss)(w), pr.sort(pr.cumsum(joined, 0)), halved.astype("bfloat16") ** 1.5, index // index


@pytest.mark.parametrize("name", ["AVX512", "AVX2", "BASELINE", "NEON"])
def test_kernels_and_the_runtime_compile(name):
    machine = getattr(machines, name)
    assert machine.target is getattr(target, name)
    types = pr.TensorType("n, 20"), pr.TensorType("20, 24"), pr.TensorType("n", "int32")
    graph = pr.trace(every_kind_of_kernel, *types).graph
    module, _ = build_module(graph, Assumptions(graph, {"n": 50}), (), machine.target)
    for code in (compile_object(module, EXPORTED, machine), compile_object(support_module(), (), machine)):
        assert code[:4] == b"\x7fELF" and code[18] == ELF_MACHINES[machine.triple.partition("-")[0]]


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ('op_name="exp"', 'op_name="exponent"', "op_name 'exponent' is not an op"),
        ('kernel_name="loop"', 'kernel_name="nest"', "kernel_name 'nest' is not one of"),
        ('"strided", "float32"]', '"strided", "float33"]', "kernel_key"),
        ('"strided", "float32"]', '"strided"]', "KernelKey"),
        ('"strided", "float32"]', '3, "float32"]', "kernel_key"),
    ],
)
def test_the_verifier_checks_a_kernels_names_and_key(right, wrong, message):
    text = str(pr.lower(pr.trace(pr.exp, np.ones(4, np.float32))))
    assert right in text
    with pytest.raises(pr.Error, match=message):
        pr.parse(text.replace(right, wrong))
