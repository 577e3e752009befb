"""Saved models give what Paddle gave."""

import doctest

import numpy as np
import pytest

import primir as pr
from primir import paddle
from tests.paddle_import.fixtures import FOLDER, NAMES, assert_matches, calls

NATIVE = ["recogniser", "classifier", "translator", "branches", "loops", "lists", "indexing", "detector"]
WITH_GRADIENTS = [name for name in NAMES if any(key.endswith("_grad") for key in calls(name)[0])]


def gradients(name):
    wrt = [key.removesuffix("_grad") for key in calls(name)[0] if key.endswith("_grad")]
    return pr.gradients(pr.load(FOLDER / name), wrt=wrt)


@pytest.mark.parametrize("name", sorted(set(NAMES) - {"ragged", *NATIVE}))
def test_ops_match_paddle(name):
    program = pr.Program(pr.load(FOLDER / name).graph, "reference")
    for call in calls(name):
        assert_matches(program, call)


@pytest.mark.parametrize("name", NATIVE)
def test_one_compilation_matches_paddle_at_every_size(name):
    program = pr.load(FOLDER / name)
    for call in calls(name):
        assert_matches(program, call)
    assert program.compilations == 1


@pytest.mark.parametrize("name", WITH_GRADIENTS)
def test_gradients_match_paddle(name):
    program = pr.Program(gradients(name).graph, "cpu" if name == "cells" else "reference")
    for call in calls(name):
        assert_matches(program, call)


def test_sizes_stay_expressions_in_the_inputs_sizes():
    assert list(map(str, pr.load(FOLDER / "recogniser").outputs[0].shape)) == [
        "image_axis0",
        "(image_axis3 // 4)",
        "11",
    ]
    cells = pr.load(FOLDER / "cells")
    assert cells.outputs[0].shape == (*cells.inputs[0].shape[:2], 2)
    assert [op.name for op in cells.ops if op.regions] == ["scan"]
    assert "bind_size" not in {op.name for op in pr.load(FOLDER / "shapes").ops}


def test_layers_are_origins_and_ops_stay_whole():
    origins = {op.name: str(op.origin) for op in pr.load(FOLDER / "recogniser").ops}
    assert (origins["lstm"], origins["max_pool2d"]) == ("/LSTM/", "/Sequential/MaxPool2D/")
    assert origins["softmax"].startswith("softmax:")


def test_weights_are_read_only_and_can_be_tuned():
    program, image = pr.load(FOLDER / "recogniser"), calls("recogniser")[0]["image"]
    bias = program.weights["linear_0.b_0"]
    assert not bias.flags.writeable
    tuned = pr.Program(
        program.with_weights({"linear_0.b_0": bias + 50 * np.eye(11, dtype="f")[3]}).graph, "reference"
    )
    assert (tuned(image).argmax(-1) == 3).all()


def test_a_list_of_unequal_items_asks_for_fixed_shapes():
    with pytest.raises(pr.UnsupportedError, match="depends on x_axis0; fix the inputs' shapes"):
        pr.load(FOLDER / "ragged")
    for call in calls("ragged"):
        graph = paddle.load(FOLDER / "ragged", {"x": call["x"].shape}).graph
        assert_matches(pr.Program(graph, "reference"), call)


def test_a_loop_may_run_no_steps():
    program = pr.Program(pr.load(FOLDER / "cells").graph, "reference")
    outputs, state = program(np.ones((2, 0, 3), np.float32))
    assert outputs.shape == (2, 0, 2) and state.tolist() == [[0, 0], [0, 0]]


def test_the_manual(monkeypatch):
    monkeypatch.chdir(FOLDER.parent.parent)
    failed, attempted = doctest.testfile("docs/paddle.md", module_relative=False, encoding="utf-8")
    assert attempted and not failed
