"""Files as they really come, and the commands on them."""

import json
import struct
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

import primir as pr
from primir.cli.app import app
from tests.paddle_import import fuzz
from tests.paddle_import.fixtures import FOLDER, assert_matches, calls, copy, document, ops_of

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
RECOGNISER = str(pr.load(FOLDER / "recogniser.json"))


@pytest.fixture
def path(tmp_path):
    return copy("recogniser", tmp_path)


def test_a_model_goes_by_either_file_its_prefix_or_its_folder(path):
    (path.parent / "config.json").write_text('{"model_name": "recogniser"}')
    for name in (path, path.with_suffix(".pdiparams"), path.with_suffix(""), path.parent, f"{path.parent}/"):
        assert str(pr.load(name)) == RECOGNISER


def test_a_prefix_may_hold_a_dot(path):
    for suffix in (".json", ".pdiparams"):
        path.with_suffix(suffix).rename(path.parent / f"rec_x0.25{suffix}")
    assert str(pr.load(path.parent / "rec_x0.25")) == str(pr.load(path.parent)) == RECOGNISER


def test_a_folder_must_hold_one_model(tmp_path):
    with pytest.raises(pr.FormatError, match="holds no Paddle model"):
        pr.load(tmp_path)
    copy("cells", tmp_path), copy("recogniser", tmp_path)
    with pytest.raises(pr.FormatError, match=r"name one of \['cells', 'recogniser'\]"):
        pr.load(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_saved(path, encoding):
    path.write_text(json.dumps(document("recogniser"), indent=1), encoding, newline="\r\n")
    assert str(pr.load(path)) == RECOGNISER


def test_older_widths_of_numbers(path):
    path.write_text(path.read_text().replace("a_i64", "a_i32").replace("a_f64", "a_f32"))
    assert str(pr.load(path)) == RECOGNISER


def test_nothing_heavy_is_imported(path):
    code = "import sys, primir; primir.load(sys.argv[1]); assert not {'paddle', 'onnx'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code, path], check=True)


@pytest.mark.parametrize(
    ("suffix", "change", "message"),
    [
        (".json", lambda data: data[:5000], "truncated or not JSON"),
        (".json", lambda data: b"", "truncated or not JSON"),
        (".json", lambda data: LFS_POINTER, "git lfs pull"),
        (".json", lambda data: b'{"hidden_size": 8}', "is JSON, but not a model"),
        (".json", lambda data: b"[" * 100_000, "nested too deeply"),
        (".json", lambda data: data.replace(b'"I":', b'"J":'), "is damaged"),
        (".json", lambda data: data.replace(b"[12,11]", b"[1099511627776,11]"), "the limit is"),
        (".json", lambda data: data.replace(b"[12,11]", b"[11,12]"), "so it is another model's"),
        (".pdiparams", lambda data: data[:-1], "ends before 'lstm_cell_1.w_1' does"),
        (".pdiparams", lambda data: b"", "ends before"),
        (".pdiparams", lambda data: data + data, "holds more than the model's parameters"),
        (".pdiparams", lambda data: LFS_POINTER, "git lfs pull"),
        (".pdiparams", lambda data: data[:16] + struct.pack("<i", -1) + data[20:], "is damaged at"),
    ],
)
def test_a_bad_file_names_the_cause(path, suffix, change, message):
    path.with_suffix(suffix).write_bytes(change(path.with_suffix(suffix).read_bytes()))
    with pytest.raises(pr.FormatError, match=message):
        pr.load(path)


def test_missing_files(path):
    path.with_suffix(".pdiparams").unlink()
    for name in (path, path.parent):
        with pytest.raises(pr.FormatError, match=r"'recogniser.pdiparams' is missing; put it in"):
            pr.load(name)
    path.unlink()
    with pytest.raises(pr.FormatError, match="cannot read"):
        pr.load(path)
    with pytest.raises(pr.FormatError, match="no such folder or prefix"):
        pr.load(path.with_suffix(""))


def test_the_old_format_says_how_to_upgrade(path):
    old = path.rename(path.with_suffix(".pdmodel"))
    for name in (old, old.with_suffix(""), old.with_suffix(".pdiparams"), old.parent):
        with pytest.raises(pr.FormatError, match=r"format of Paddle 2.*export the model again"):
            pr.load(name)


def test_unsupported_ops_are_listed_at_once(path):
    text = path.read_text().replace("1.pool2d", "1.psroi_pool").replace("1.relu", "3.my_relu")
    path.write_text(text)
    with pytest.raises(pr.UnsupportedError, match=r"custom_op.my_relu \(1, .*psroi_pool \(2, as in '/Seq"):
        pr.load(path)


@pytest.mark.parametrize(
    ("name", "op", "attribute"), [("recogniser", "1.conv2d", "paddings"), ("shapes", "1.pad", "paddings")]
)
def test_a_symbolic_size_cannot_overflow(tmp_path, name, op, attribute):
    model = document(name)
    attributes = next(found for found in ops_of(model) if found["#"] == op)["A"]
    next(found for found in attributes if found["N"] == attribute)["AT"]["D"][-1]["D"] = 2**62
    with pytest.raises(pr.FormatError, match=r"at most|the limit is"):
        pr.load(copy(name, tmp_path, model))


def test_a_negative_padding_widens_a_transposed_convolution(tmp_path):
    model, call = document("segmenter"), calls("segmenter")[0]
    attributes = next(op for op in ops_of(model) if op["#"] == "1.conv2d_transpose")["A"]
    next(found for found in attributes if found["N"] == "paddings")["AT"]["D"][1]["D"] = -2
    y = pr.Program(pr.load(copy("segmenter", tmp_path, model)).graph, "reference")(call["image"])
    np.testing.assert_allclose(y[..., 2:-2], call["fetch_name_0"], atol=1e-6)


def test_an_unknown_attribute_is_not_ignored(path):
    path.write_text(path.read_text().replace('"N":"perm"', '"N":"order"'))
    with pytest.raises(pr.UnsupportedError, match=r"transpose op .*the attribute 'order' is not supported"):
        pr.load(path)


def test_a_model_that_changes_a_parameter_is_refused(tmp_path):
    model = document("recogniser")
    weight = next(op["O"] for op in ops_of(model) if op["#"] == "p" and op["A"][3] == "linear_0.b_0")
    ops_of(model).append({"#": "1.relu_", "A": [], "I": [{"%": weight["%"]}], "O": [weight | {"%": 999}]})
    with pytest.raises(pr.UnsupportedError, match=r"it changes 'linear_0.b_0'"):
        pr.load(copy("recogniser", tmp_path, model))


def test_nesting_is_limited(tmp_path):
    model = document("branches")
    outer = next(op for op in ops_of(model) if op["#"] == "1.if")
    for _ in range(24):
        outer["regions"] = [{"blocks": [{"args": [], "ops": [dict(outer)]}]}]
    with pytest.raises(pr.FormatError, match="nested more than 24 deep"):
        pr.load(copy("branches", tmp_path, model))


def test_names_in_any_script_stay_text(path):
    path.write_text(path.read_text().replace('"image"', '"图像 %0"').replace("/LSTM/", "/循环/"), "utf-8")
    program, call = pr.Program(pr.load(path).graph, "reference"), calls("recogniser")[0]
    assert_matches(program, call | {"图像 %0": call["image"]})
    assert "/循环/" in {str(op.origin) for op in pr.parse(str(program)).ops}


def test_damaged_files_give_a_program_or_an_error(tmp_path):
    outcomes = [fuzz.outcome(seed, tmp_path) for seed in range(60)]
    assert {"ran", "refused"} <= set(outcomes)


def primir(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_the_commands_take_a_folder(tmp_path):
    folder, call = tmp_path / "model", calls("branches")[0]
    folder.mkdir()
    copy("branches", folder)
    np.save(tmp_path / "x.npy", call["x"])
    primir("run", folder, "--input", f"x={tmp_path}/x.npy", "--grad", "x", "-o", tmp_path / "out.npz")
    np.testing.assert_allclose(np.load(tmp_path / "out.npz")["x_grad"], call["x_grad"], atol=1e-5)
    assert "cond(" in primir("show", folder) and "cond(" in primir("opt", folder, "--passes", "simplify")
    assert "pool2d" in primir("ops", "--paddle").split()


def test_a_command_fixes_shapes_where_the_model_needs_them(tmp_path):
    call = calls("ragged")[0]
    np.savez(tmp_path / "in.npz", x=call["x"], counts=call["counts"])
    primir("run", FOLDER / "ragged", "--input", tmp_path / "in.npz", "-o", tmp_path / "out.npz")
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["fetch_name_0"], call["fetch_name_0"])
