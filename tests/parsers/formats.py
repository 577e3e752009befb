"""For each format that primir reads: samples, a way to damage one, and the reader."""

import itertools
import json
import re
from pathlib import Path

import numpy as np
import onnx
import yaml

import primir as pr
from primir.ir import definitions
from primir.ir.printer import format_graph
from primir.ir.types import DTYPES
from primir.onnx.importer import supported_op_types
from primir.ops.attributes import NORMALIZERS
from primir.ops.records import TRAITS
from tests.onnx import models, node_cases
from tests.ops.samples import SAMPLES, trace
from tests.parsers.mutations import mutate_bytes, mutate_message, mutate_nest, mutate_text

PROGRAMS = Path(__file__).parent.parent / "programs"
W = np.ones((8, 12), np.float32)


def with_regions(x):
    total, rows = pr.scan(lambda carry, row: (carry + pr.sin(row), carry * row), pr.zeros(8, "float32"), x)
    chosen = pr.cond(pr.sum(total) > 0, lambda: rows * 2, lambda: rows[::-1])
    count = pr.while_loop(lambda i: i < 3, lambda i: i + 1, 0)
    return pr.sum(pr.checkpoint(pr.exp)(chosen[1:]) * count), x[x < 0]


def with_weights(x):
    return pr.mean(pr.nn.softmax(pr.tanh(x @ W) @ W.T, axis=-1) * x)


class Text:
    suffix = ".txt"

    def __init__(self, wide):
        dtypes = {"integer": "int32", "bits": "int32", "bool": "bool"}
        programs = [
            trace(lambda *xs, sample=sample: sample(xs), *sample.types(dtypes.get(sample.record.dtypes, "f")))
            for sample in SAMPLES[:: 1 if wide else 3]
        ]
        programs += [p for p in map(pr.decompose, programs if wide else ()) if len(p.ops) < 30]
        whole = [pr.gradients(pr.trace(f, pr.TensorType("n, 8"))) for f in (with_regions, with_weights)]
        whole += map(pr.lower, list(whole))
        texts = [format_graph(program.graph, provenance=False) for program in programs]
        # Without the types of results, a change does not contradict the line that it is in.
        self.samples = [re.sub(r"(?<=\d): \w+\[[^]]*\](?=.* = )", "", text) for text in texts]
        self.samples += [str(program) for program in whole] * (len(texts) // 20)
        self.words = [*definitions, *DTYPES] + ["n", "m", "int64"] * 30

    def damage(self, rng):
        text = rng.choice(self.samples)
        for _ in range(rng.choice([1, 1, 2, 3])):
            text = mutate_text(text, rng, self.words)
        return text.encode()

    def read(self, path):
        return pr.parse(path.read_text(encoding="utf-8"))


class Archive:
    suffix, read = ".primir", staticmethod(pr.load)

    def __init__(self, wide):
        self.data = (PROGRAMS / "version_1.primir").read_bytes()
        end = 8 + int.from_bytes(self.data[:8], "little")
        self.header, self.arrays = json.loads(self.data[8:end]), self.data[end:]

    def damage(self, rng):
        header, contents = dict(self.header), json.loads(self.header["__metadata__"]["primir"])
        match rng.randrange(4):
            case 0:
                return mutate_bytes(self.data, rng)
            case 1:
                header = mutate_nest(header, rng, ["I32", "BOOL", "F8_E4M3", "BF16", "C64", "F4", "U8"])
            case 2:
                header["__metadata__"] = {"primir": json.dumps(mutate_nest(contents, rng))}
            case 3:
                contents["program"] = mutate_text(contents["program"], rng, list(DTYPES))
                header["__metadata__"] = {"primir": json.dumps(contents)}
        text = json.dumps(header).encode()
        return len(text).to_bytes(8, "little") + text + self.arrays


class Records:
    suffix = ".yaml"
    YAML = (
        "*a",
        "&a",
        "<<",
        "!!set",
        "!!binary",
        "!!int",
        "!!timestamp",
        "!!bool",
        "? []",
        "2001-13-01",
        "=",
        "0x_",
    )

    def __init__(self, wide):
        files = sorted(Path(pr.__file__).parent.glob("ops/library/**/*.yaml"))
        records = [
            record for file in files for record in yaml.load(file.read_bytes(), yaml.CSafeLoader).values()
        ]
        unwanted = ("samples", "namespace", "primitive")
        self.samples = [
            {key: value for key, value in record.items() if key not in unwanted}
            for record in records
            if isinstance(record, dict) and "operands" in record
        ]
        self.words = [*NORMALIZERS, *TRAITS, *{key: None for record in records for key in record}, "inplace"]
        self.numbers = itertools.count()

    def damage(self, rng):
        nest, choice = {f"fuzzed_{next(self.numbers)}": rng.choice(self.samples)}, rng.random()
        text = yaml.safe_dump(
            mutate_nest(nest, rng, self.words) if choice < 0.6 else nest, default_flow_style=None
        )
        if choice > 0.9:
            return mutate_bytes(text.encode(), rng)
        return (mutate_text(text, rng, [*self.YAML, *self.words[:12]]) if choice > 0.6 else text).encode()

    def read(self, path):
        for op in vars(pr.load_ops(path)).values():
            assert op.__signature__ is not None


class Onnx:
    suffix, read = ".onnx", staticmethod(pr.load)
    SAMPLES = (
        """(float[n, 2, 6, 6] x) => (float[] y) <float[4] s = {1, 1, 2, 2}, int64[2] k = {0, -1}> {
            c = Conv<pads=[1, 1, 1, 1], strides=[1, 1], dilations=[1, 1], group=1>(x, w)
            p = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(c) u = Resize<mode="linear">(p, , s)
            t = ConvTranspose<strides=[2, 2]>(u, w) l = LRN<size=3>(t)
            r = Reshape(l, k) y = Softmax<axis=1>(r) }""",
        """(float[n, 4] x, int64[m] i) => (float[] y, int64[] j) <int64[1] a = {1}, int64[2] r = {1, 2}> {
            g = Gather<axis=0>(x, i) p, q = Split<axis=1, num_outputs=2>(g) t = Tile(p, r) s = Shape(t)
            e = Expand(t, s) f = Einsum<equation="ij,ik->jk">(e, q) y, j = TopK(f, a) }""",
        """(float[n] x, bool c) => (float[] y, float[] z) <int64 k = {3}> {
            y, z = Loop<body = b (int64 i, bool d, float[] s) => (bool e, float[] t, float[] u) {
                e = Identity(d) u = Neg(s)
                t = If<then_branch = p () => (float[] v) { v = Exp(s) },
                       else_branch = q () => (float[] v) { v = Gelu(s) }>(c) }>(k, , x) }""",
    )

    def __init__(self, wide):
        self.samples = [models.model(text, 20, w=models.floats(2, 2, 3, 3)) for text in self.SAMPLES]
        if wide:
            cases = [case for case in node_cases.cases() if "expanded" not in case.name]
            self.samples = self.samples * 50 + [
                m for m in map(_with_constants, cases) if m.ByteSize() < 20_000
            ]
        self.words = supported_op_types()

    def damage(self, rng):
        model = onnx.ModelProto()
        model.CopyFrom(rng.choice(self.samples))
        if rng.random() < 0.15:
            return mutate_bytes(model.SerializeToString(), rng)
        for _ in range(rng.choice([1, 1, 2, 3])):
            mutate_message(model, rng, self.words)
        return model.SerializeToString()


def _with_constants(case):
    """A node test whose short inputs, such as axes and sizes, are stored in the file."""
    for input, value in list(zip(case.model.graph.input, case.data_sets[0][0])):
        if (array := node_cases.to_array(value)).ndim <= 1 and array.size <= 8:
            case.model.graph.initializer.append(onnx.numpy_helper.from_array(array, input.name))
    return case.model


FORMATS = {"text": Text, "primir": Archive, "records": Records, "onnx": Onnx}
