"""Saves the small Paddle models of tests/paddle_models, with what Paddle itself computes for them.

    pip install paddlepaddle
    python tools/make_paddle_fixtures.py [NAME ...]

NAME.npz holds `CALL/INPUT` and `CALL/OUTPUT` for each call, and `CALL/INPUT_grad` where the model has gradients.
"""

from pathlib import Path

import numpy as np
import paddle
from paddle import nn
from paddle.static import InputSpec

FOLDER = Path(__file__).parent.parent / "tests" / "paddle_models"


class Recogniser(nn.Layer):
    """A CRNN: reads a line of text of any width as one distribution over 11 classes for each 4 columns."""

    def __init__(self):
        super().__init__()
        self.backbone = nn.Sequential(
            *(nn.Conv2D(3, 4, 3, padding=1, bias_attr=False), nn.BatchNorm2D(4), nn.ReLU(), nn.MaxPool2D(2)),
            *(nn.Conv2D(4, 8, 3, padding=1), nn.BatchNorm2D(8), nn.Hardswish(), nn.AvgPool2D((8, 2))),
        )
        self.neck = nn.LSTM(8, 6, direction="bidirect")
        self.head = nn.Linear(12, 11)

    def forward(self, image):
        columns = self.backbone(image).squeeze(2).transpose([0, 2, 1])
        return nn.functional.softmax(self.head(self.neck(columns)[0]), axis=2)


def main():
    paddle.seed(0)
    rng = np.random.default_rng(0)
    model = Recogniser()
    for name, p in model.state_dict().items():
        p.set_value(
            rng.uniform(*((0.5, 1.5) if "variance" in name else (-0.6, 0.6)), p.shape).astype("float32")
        )
    model.eval()
    arrays = {}
    for call, shape in enumerate([(2, 3, 16, 12), (1, 3, 16, 27)]):
        arrays[f"{call}/image"] = x = rng.integers(-8, 9, shape).astype("float32") / 4
        arrays[f"{call}/fetch_name_0"] = model(paddle.to_tensor(x)).numpy()
    paddle.jit.save(model, str(FOLDER / "recogniser"), [InputSpec([None, 3, 16, None], name="image")])
    np.savez_compressed(FOLDER / "recogniser.npz", **arrays)


main()
