import inspect

import numpy as np
import pytest
import torch

import primir as pr
import primir.torch


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4)

    def forward(self, x):
        hidden = self.norm(self.linear(x))
        return torch.nn.functional.gelu(hidden).mul_(2).softmax(-1)[:, 0]


def export(model):
    return torch.export.export(model, (torch.randn(5, 3),), dynamic_shapes=[{0: torch.export.Dim("batch")}])


def test_a_loaded_program_runs_and_differentiates(tmp_path):
    model = Block().eval()
    torch.export.save(export(model), tmp_path / "block.pt2")
    program = primir.torch.load(torch.export.load(tmp_path / "block.pt2"))
    assert [port.name for port in program.inputs] == ["x"]
    assert {"batch_norm", "gelu", "softmax"} <= {op.name for op in program.ops}
    x = torch.randn(7, 3, requires_grad=True)
    model(x).sum().backward()
    program.save(tmp_path / "block.primir")
    backward = pr.gradients(pr.load(tmp_path / "block.primir"), wrt=["x", "linear.weight"])
    for actual, expected in zip(backward(x.detach().numpy()), [model(x), x.grad, model.linear.weight.grad]):
        np.testing.assert_allclose(actual, expected.detach(), atol=1e-5)


def test_origins_are_lines_of_python():
    program = primir.torch.load(export(Block().eval()))
    first = inspect.getsourcelines(Block.forward)[1]
    origins = {op.name: op.origin[0] for op in program.ops if op.origin}
    assert (origins["matmul"], origins["gelu"]) == (f"{__file__}:{first + 1}", f"{__file__}:{first + 2}")


@pytest.mark.parametrize("functional", [False, True])
def test_buffers_that_change_are_further_outputs(functional):
    model, x = Block(), torch.randn(6, 3)
    program = primir.torch.load(export(model).run_decompositions() if functional else export(model))
    outputs = dict(zip((port.name for port in program.outputs), program(x.numpy())))
    np.testing.assert_allclose(outputs["output"], model(x).detach(), atol=1e-5)
    np.testing.assert_allclose(outputs["new_norm.running_var"], model.norm.running_var, atol=1e-5)


def test_only_exported_programs_load():
    with pytest.raises(pr.ArgumentTypeError, match=r"torch\.export"):
        primir.torch.load(Block())


def test_sizes_outside_the_exported_range_are_refused():
    class Branch(torch.nn.Module):
        def forward(self, x):
            return x * 2 if 4 < x.shape[0] < 9 else x

    shapes = [{0: torch.export.Dim("n", min=5, max=8)}]
    program = primir.torch.load(torch.export.export(Branch(), (torch.ones(6),), dynamic_shapes=shapes))
    assert program(np.ones(8, np.float32)).sum() == 16
    for size in (4, 9):
        with pytest.raises(pr.ShapeError, match="exported for other sizes"):
            program(np.ones(size, np.float32))
