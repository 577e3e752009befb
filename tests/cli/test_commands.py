import subprocess
import sys
import time

import numpy as np
import onnx
import pytest

from primir import cli
from tests.onnx.models import MINILM_SIZES, floats, minilm_feed, minilm_path, model, oracle

W, X = floats(3, 2), floats(4, 3)
DENSE = "(float[n, 3] x) => (float[n, 2] y) { y = MatMul(x, w) }"


@pytest.fixture
def primir(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder with dense.onnx and x.npy. Gives its status, its output and its remarks."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli.terminal, "_QUIET_SECONDS", 600)
    onnx.save(model(DENSE, w=W), "dense.onnx")
    np.save("x.npy", X)

    def call(command):
        monkeypatch.setattr(sys, "argv", ["primir", *command.split()])
        with pytest.raises(SystemExit) as exit:
            cli.main()
        return exit.value.code, *capsys.readouterr()

    return call


def test_minilm_matches_onnx_runtime_with_nothing_on_the_path(tmp_path, monkeypatch):
    path, session = minilm_path(), oracle(minilm_path())
    monkeypatch.setenv("PATH", "")
    for size in MINILM_SIZES:
        feed, command = minilm_feed(*size), [sys.executable, "-m", "primir.cli", "run", path, "-o", "out.npz"]
        for name, array in feed.items():
            np.save(tmp_path / name, array)
            command += ["--input", f"{name}={name}.npy"]
        subprocess.run(command, check=True, cwd=tmp_path)
        result = np.load(tmp_path / "out.npz")["last_hidden_state"]
        np.testing.assert_allclose(result, session.run(None, feed)[0], rtol=0, atol=1e-4, strict=True)


def test_help_loads_no_compiler():
    code = "import sys, primir.cli.app; assert not {'numpy', 'llvmlite', 'onnx'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_run_with_gradients(primir):
    status, out, _ = primir("run dense.onnx --input x=x.npy --grad x --grad w -o out.npz")
    assert status == 0 and "float32[4, 2]" in out
    saved, ones = np.load("out.npz"), np.ones((4, 2), "f")
    for name, expected in {"y": X @ W, "x_grad": ones @ W.T, "w_grad": X.T @ ones}.items():
        np.testing.assert_allclose(saved[name], expected, atol=1e-5)


def test_inputs_from_an_archive_or_made_up(primir):
    np.savez("inputs.npz", x=X)
    assert "float32[4, 2]" in primir("run dense.onnx --input inputs.npz")[1]
    _, out, remarks = primir("run dense.onnx --shape x=7,3")
    assert "float32[7, 2]" in out and "made-up data for x" in remarks


def test_a_model_whose_axes_are_an_input(primir):
    onnx.save(model("(float[n, m] x, int64[1] a) => (float[] y) { y = ReduceSum(x, a) }"), "sum.onnx")
    np.save("a.npy", [1])
    assert "float32[4, 1]" in primir("run sum.onnx --input x=x.npy --input a=a.npy")[1]
    assert "give --input a=FILE.npy" in primir("run sum.onnx --input x=x.npy --shape a=1")[2]


def test_any_name_survives_and_stays_text(primir):
    names = ["file", "allow_pickle", "/a/../b:0", "输出", "[red]x[/red]\x1b[2J\n"]
    nodes = [onnx.helper.make_node("Neg", ["x"], [name]) for name in names]
    proto = model(DENSE)
    proto.graph.ClearField("node")
    proto.graph.ClearField("output")
    proto.graph.node.extend(nodes)
    proto.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    onnx.save(proto, "names.onnx")
    _, out, _ = primir("run names.onnx --input x=x.npy -o out.npz")
    assert "[red]x[/red]\\x1b[2J\\n" in out and len(out.splitlines()) == len(names)
    saved = np.load("out.npz")
    assert list(saved) == names
    assert all(np.array_equal(saved[name], -X) for name in names)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run absent.onnx", "absent.onnx"),
        ("run dense.onnx", "no value was given for 'x'"),
        ("run dense.onnx --input z=x.npy", "no input 'z'"),
        ("run dense.onnx --input x.npy", "NAME=FILE.npy"),
        ("run dense.onnx --input x=absent.npy", "cannot read absent.npy"),
        ("run dense.onnx --input x=dense.onnx", "not a whole .npy"),
        ("run dense.onnx --input x=pickled.npy", "not a whole .npy"),
        ("run dense.onnx --input x=x.npy --input x=x.npy", "twice"),
        ("run dense.onnx --input x=x.npy --shape x=5,3", "has the shape (4, 3)"),
        ("run dense.onnx --input x=x.npy --grad v", "neither an input nor a weight"),
        ("run dense.onnx --input x=x.npy -o absent/out.npz", "cannot write"),
        ("run dense.onnx --input x=x.npy --backend gpu", "no back end"),
        ("run dense.onnx --input x=x.npy -o .", "Not a regular file"),
        ("report dense.onnx --input x=x.npy -o absent/page.html", "cannot write"),
        ("report dense.onnx --input x=x.npy -o dense.onnx", "a .html file"),
        ("bench dense.onnx", "--shape x=N,3"),
        ("bench dense.onnx --shape x=2,4", "should be float32[n, 3]"),
        ("bench dense.onnx --shape x=-1,3", "--shape takes"),
    ],
)
def test_an_error_is_one_line(primir, command, message):
    np.save("pickled.npy", np.array([{}]), allow_pickle=True)
    status, out, remarks = primir(command)
    assert (status, out) == (1, "")
    assert remarks.startswith("error: ") and remarks.count("\n") == 1 and message in remarks


def test_a_failed_save_keeps_the_old_file(primir, tmp_path, monkeypatch):
    def fill_disk(file, array, **options):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    (tmp_path / "out.npz").write_bytes(b"old")
    monkeypatch.setattr(np.lib.format, "write_array", fill_disk)
    assert "No space left" in primir("run dense.onnx --input x=x.npy -o out.npz")[2]
    assert (tmp_path / "out.npz").read_bytes() == b"old"
    assert {path.name for path in tmp_path.iterdir()} == {"dense.onnx", "x.npy", "out.npz"}


def test_bench_fills_in_sizes_that_share_a_name(primir):
    onnx.save(model("(float[n, 3] a, float[n, 3] b) => (float[n, 3] y) { y = Add(a, b) }"), "add.onnx")
    for shape in ("a=5,3", "n=5"):
        status, out, _ = primir(f"bench add.onnx --shape {shape} --seconds 0")
        assert status == 0 and out.count("float32[5, 3]") == 2 and "over 5 calls" in out


def test_long_work_is_announced(monkeypatch, capsys):
    monkeypatch.setattr(cli.terminal, "_QUIET_SECONDS", 0)
    with cli.terminal.working("compiling"):
        for _ in range(2000):
            if remarks := capsys.readouterr().err:
                break
            time.sleep(0.005)
    assert remarks.startswith("compiling...")


def test_ops(primir):
    kinds = dict(line.split()[:2] for line in primir("ops")[1].splitlines())
    assert (kinds["matmul"], kinds["softmax"]) == ("primitive", "composite")
    assert {"Conv", "Loop", "RotaryEmbedding"} <= set(primir("ops --onnx")[1].split())


def test_report_and_profile(primir, tmp_path):
    assert primir("report dense.onnx --shape x=4,3 --grad w -o page.html")[:2] == (0, "wrote page.html\n")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "<h1>dense.onnx</h1>" in page and "matmul_grad" in page
    status, out, _ = primir("bench dense.onnx --shape x=4,3 --seconds 0 --profile")
    assert status == 0 and "dense.onnx: " in out and "GFLOP/s" in out


def test_a_plugin_declares_the_ops_that_a_file_needs(tmp_path):
    (tmp_path / "opaque.yaml").write_text("twice: {operands: [x]}")
    (tmp_path / "mine.py").write_text(
        "import primir as pr\n"
        "twice = pr.load_ops('opaque.yaml').twice\n"
        "twice.shape(lambda x: x)\n"
        "pr.register_kernel(twice, lambda x: 2 * x)\n"
        "pr.trace(twice, pr.TensorType('n, 3')).save('model.primir')\n"
    )
    np.save(tmp_path / "x.npy", X)
    command = "-m primir.cli run model.primir --plugin mine.py --input x=x.npy -o out.npz"
    subprocess.run([sys.executable, *command.split()], check=True, cwd=tmp_path)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["output"], 2 * X)


def test_a_warm_run_loads_no_compiler(primir):
    code = (
        "import atexit, sys, primir.cli; "
        "atexit.register(lambda: print({'onnx', 'primir.ops'} & sys.modules.keys())); primir.cli.main()"
    )
    command = "run dense.onnx --input x=x.npy -o"
    subprocess.run([sys.executable, "-m", "primir.cli", *command.split(), "cold.npz"], check=True)
    warm = subprocess.check_output([sys.executable, "-c", code, *command.split(), "warm.npz"], text=True)
    assert warm.endswith("set()\n")
    np.testing.assert_allclose(np.load("warm.npz")["y"], X @ W, rtol=1e-5)
