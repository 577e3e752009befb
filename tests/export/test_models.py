"""Whole models, exported and run in ONNX Runtime."""

import importlib
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest

import primir as pr
from tests.export.exporting import exported, op_types, reference, runner
from tests.onnx.models import minilm_feed, minilm_path, oracle

ROOT = Path(__file__).parents[2]
SHAPE_OPS = {"Shape", "Size", "Range", "ConstantOfShape", "If", "Loop"}


def assert_near(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(
            result, wanted, rtol=0, atol=1e-4 * abs(wanted).max(initial=0), strict=True
        )


def checked(path):
    onnx.checker.check_model(model := onnx.load(path), full_check=True)
    return model


def test_minilm_gradient_by_its_embeddings():
    program = pr.gradients(pr.load(minilm_path()), wrt=["embeddings.word_embeddings.weight"])
    run = runner(exported(program), threads=2)
    for size in [(1, 1), (3, 11)]:
        ids = minilm_feed(*size).values()
        assert_near(run(*ids), reference(program)(*ids))


def test_minilm_without_softmax_and_reduce_mean(convert):
    allow = "Add,Cast,Div,Erf,Exp,Gather,MatMul,Mul,ReduceMax,ReduceSum,Reshape,Sqrt,Sub,Transpose"
    status, _, remarks = convert(f"-o out.onnx --allow {allow} --shape input_ids=2,9", minilm_path())
    assert status == 0, remarks
    model, feed = checked("out.onnx"), minilm_feed(2, 9)
    assert set(op_types(model)) <= set(allow.split(","))
    assert_near(runner(model)(*feed.values()), oracle(minilm_path()).run(None, feed))


def test_minilm_is_raised_to_composites():
    model, feed = exported(pr.load(minilm_path()), opset=23), minilm_feed(3, 11)
    counts = Counter(op_types(model))
    assert [counts[op] for op in ("LayerNormalization", "Gelu", "Attention", "Softmax")] == [13, 6, 6, 0]
    assert_near(runner(model)(*feed.values()), oracle(minilm_path()).run(None, feed))


@pytest.mark.parametrize("opset", [11, 20])
def test_force_field(monkeypatch, opset):
    monkeypatch.syspath_prepend(ROOT / "examples")
    field, rng = importlib.import_module("force_field"), np.random.default_rng(0)
    params = field.init(pr.random.key(0))
    forces = field.forces

    def energy_and_forces(energy, graph):
        offsets = graph["positions"][graph["senders"]] - graph["positions"][graph["receivers"]]
        lengths = pr.linalg.vector_norm(offsets, axis=-1, keepdims=True)
        return energy(graph, lengths, 0.5 + 0.5 * np.cos(np.pi / field.CUTOFF * lengths)), forces(
            energy, graph
        )

    monkeypatch.setattr(field, "forces", energy_and_forces)
    types = {name: pr.TensorType("edges", "int64") for name in ("receivers", "senders")}
    program = pr.trace(
        lambda graph: field.predicted_forces(params, graph), {"positions": pr.TensorType("atoms, 3"), **types}
    )
    run = runner(exported(program, opset=opset), threads=2)
    graph = field.random_clusters(rng, 120)
    for edges in (5000, 0):
        arrays = graph["positions"], graph["receivers"][:edges], graph["senders"][:edges]
        assert len(arrays[1]) == edges
        assert_near(run(*arrays), reference(program)(*arrays))


def test_paddle_recogniser_at_fixed_shapes_in_opset_11(convert):
    source = ROOT / "tests" / "paddle_models" / "recogniser.json"
    saved, (port,) = np.load(source.with_suffix(".npz")), pr.load(source).inputs
    calls = {key.split("/")[0] for key in saved}
    assert len({saved[f"{call}/{port.name}"].shape[-1] for call in calls}) > 1
    for call in calls:
        x = saved[f"{call}/{port.name}"]
        status, _, remarks = convert(
            f"-o out.onnx --opset 11 --shape {port.name}={','.join(map(str, x.shape))}", source
        )
        assert status == 0, remarks
        model = checked("out.onnx")
        assert model.opset_import[0].version == 11 and not SHAPE_OPS & set(op_types(model))
        assert_near(runner(model)(x), [saved[f"{call}/fetch_name_0"]])
