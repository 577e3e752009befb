"""Each example reaches the error that it states, from one compilation of its step."""

import importlib
import subprocess
import sys
from pathlib import Path

import pytest

from tests.onnx.models import minilm_path

EXAMPLES = Path(__file__).parents[1] / "examples"
QUICK_ERRORS = {
    "fine_tune": "1e-1",
    "pinn": "3e-3",
    "force_field": "5e-2",
    "ode_fit": "2e-2",
    "transformer": "1e-2",
}


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module


@pytest.mark.parametrize(("name", "bound"), QUICK_ERRORS.items())
def test_quick_run(example, tmp_path, name, bound):
    if name == "fine_tune":
        minilm_path()  # Skips the test where the model cannot be downloaded.
    plot = tmp_path / "plot.png"
    error, compilations = example(name).main(["--quick", "--plot", str(plot)])
    assert f"{bound} with --quick" in " ".join(example(name).__doc__.split())
    assert error < float(bound)
    assert compilations == 1
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_an_interrupted_pinn_resumes_to_the_same_result(example, tmp_path, monkeypatch, capsys):
    def interrupted(steps, losses):
        yield from steps[: len(steps) * 2 // 3]
        raise InterruptedError

    pinn, quick = example("pinn"), ["--quick", "--plot", str(tmp_path / "plot.png")]
    saving = [*quick, "--checkpoint", str(tmp_path / "run.safetensors")]
    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(pinn, "progress", interrupted)
        pinn.main(saving)
    resumed, reports = pinn.main(saving), capsys.readouterr().err.splitlines()
    assert resumed == pinn.main(quick)
    assert 0 < len(reports) < len(capsys.readouterr().err.splitlines())


def test_the_demo_needs_only_the_core_dependencies():
    program = (
        "import sys; sys.modules.update(dict.fromkeys(['matplotlib', 'scipy', 'torch', 'jax']))\n"
        "import demo; error, compilations = demo.main()\n"
        "assert error < 1e-3 and compilations == 1, (error, compilations)"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=EXAMPLES, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "time per step" in done.stdout
