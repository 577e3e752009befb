"""LLVM, through llvmlite: describes the host, compiles object code, and loads it."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import llvmlite.binding as llvm

from primir.backends.cpu.emitter import emit_module
from primir.backends.cpu.halves import define_half_conversions
from primir.kernels.loop_ir import Module
from primir.kernels.target import AVX2, AVX512, BASELINE, NEON, Target

# The loop IR has already hoisted what these would find, and they take 40% of the time.
_SKIPPED_PASSES = ("lsr", "machine-licm", "cgp")
_library_numbers = itertools.count()


class Machine(NamedTuple):
    triple: str
    cpu: str
    features: str

    @property
    def target(self) -> Target:
        features = self.features.split(",")
        if self.triple.startswith(("aarch64", "arm64")):
            return NEON
        if all(f"+avx512{part}" in features for part in ("f", "bw", "dq", "vl")):
            return AVX512
        return AVX2 if "+avx2" in features else BASELINE

    @property
    def identity(self) -> str:
        return f"{self} {llvm.llvm_version_info}"


@cache
def host() -> Machine:
    return Machine(
        llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    )


@cache
def _target_machine(machine: Machine) -> llvm.TargetMachine:
    if machine == host():
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(machine.triple)
    return target.create_target_machine(machine.cpu, machine.features, opt=1, reloc="pic", codemodel="small")


def compile_object(module: Module, exported: Iterable[str], machine: Machine | None = None) -> bytes:
    """Only LLVM's back end runs. A context of its own lets every byte of the compilation go."""
    machine = machine or host()
    if machine.triple.startswith("x86") and "+f16c" not in machine.features.split(","):
        define_half_conversions(module)
    text = f'target triple = "{machine.triple}"\n' + emit_module(module, machine.target, frozenset(exported))
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as parsed, _lean_pipeline():
        return _target_machine(machine).emit_object(parsed)


@contextmanager
def _lean_pipeline() -> Iterator[None]:
    """LLVM's options belong to the process, where Numba may be a neighbour, so they are put back."""
    for name in _SKIPPED_PASSES:
        llvm.set_option("primir", f"-disable-{name}=true")
    try:
        yield
    finally:
        for name in _SKIPPED_PASSES:
            llvm.set_option("primir", f"-disable-{name}=false")


class Library:
    """Object code that is linked into this process for as long as the library lives."""

    def __init__(self, code: bytes, exported: Iterable[str], imported: Mapping[str, int]) -> None:
        self.code = code
        _target_machine(host())
        # A shared JIT would keep a few kilobytes of each library that it has closed.
        self._jit = llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name, address in imported.items():
            builder.import_symbol(name, address)
        for name in exported:
            builder.export_symbol(name)
        self._tracker = builder.link(self._jit, f"library{next(_library_numbers)}")

    def __getitem__(self, name: str) -> int:
        return self._tracker[name]
