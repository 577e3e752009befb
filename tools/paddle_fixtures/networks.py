"""Whole networks, as small as their kinds allow."""

import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.vision.models import mobilenetv3, resnet

from paddle_fixtures.case import Input, case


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
        return F.softmax(self.head(self.neck(columns)[0]), axis=2)


class Classifier(nn.Sequential):
    """Blocks of ResNet and MobileNetV3."""

    def __init__(self):
        super().__init__(
            nn.Conv2D(3, 8, 3, stride=2, padding=1),
            resnet.BasicBlock(8, 8),
            mobilenetv3.InvertedResidual(8, 8, 8, 3, 1, True, nn.Hardswish, nn.BatchNorm2D),
            nn.ChannelShuffle(2),
            *(nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.Dropout(), nn.Linear(8, 5)),
        )


class Segmenter(nn.Layer):
    """A feature pyramid under the head of a text detector."""

    def __init__(self):
        super().__init__()
        self.fine, self.coarse = nn.Conv2D(2, 4, 3, 2, "SAME"), nn.Conv2D(4, 4, 3, 2, 1, groups=4)
        self.head = nn.Sequential(
            nn.GroupNorm(2, 8), nn.PReLU(8), nn.Conv2DTranspose(8, 1, 2, 2), nn.Sigmoid()
        )

    def forward(self, image):
        fine = self.fine(image)
        coarse = F.interpolate(self.coarse(fine), size=fine.shape[2:], mode="bilinear")
        return self.head(paddle.concat([fine, coarse], axis=1))


class Translator(nn.Layer):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(9, 8, padding_idx=0), nn.Embedding(16, 8)
        self.transformer = nn.Transformer(8, 2, 1, 1, 12, activation="gelu")

    def embedded(self, tokens):
        return self.words(tokens) + self.places(paddle.arange(tokens.shape[1]))

    def forward(self, source, target):
        causal = paddle.triu(paddle.full([target.shape[1], target.shape[1]], float("-inf")), 1)
        return self.transformer(self.embedded(source), self.embedded(target), tgt_mask=causal).tanh()


class Recurrent(nn.Layer):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(3, 2, num_layers=2, dropout=0.5)
        self.lstm = nn.LSTM(3, 2, direction="bidirect")
        self.plain = nn.SimpleRNN(3, 2, activation="relu", time_major=True)

    def forward(self, x, lengths):
        return self.gru(x), self.lstm(x, sequence_length=lengths), self.plain(x)


class Cells(nn.Layer):
    """Paddle saves this as a loop that changes its counter and its lists in place."""

    def __init__(self):
        super().__init__()
        self.layer = nn.RNN(nn.GRUCell(3, 2), is_reverse=True)

    def forward(self, x):
        return self.layer(x)


CASES = [
    case(Recogniser, [{"n": 2, "w": 12}, {"n": 1, "w": 27}], image="n 3 16 w"),
    case(
        Classifier,
        [{"n": 2, "h": 9, "w": 12}, {"n": 1, "h": 14, "w": 7}],
        ["image", "conv2d_0.w_0"],
        image="n 3 h w",
    ),
    case(Segmenter, [{"n": 1, "h": 8, "w": 12}, {"n": 2, "h": 7, "w": 9}], ["image"], image="n 2 h w"),
    case(
        Translator,
        [{"n": 2, "s": 5, "t": 3}, {"n": 1, "s": 2, "t": 6}],
        ["linear_0.w_0"],
        source=Input("n s", "int64", 0, 9),
        target=Input("n t", "int64", 1, 9),
    ),
    case(Recurrent, [{"n": 3, "t": 4}, {"n": 1, "t": 6}], x="n t 3", lengths=Input("n", "int64", 1, 5)),
    case(Cells, [{"n": 2, "t": 4}, {"n": 1, "t": 1}], ["x", "gru_cell_0.w_1"], x="n t 3"),
]
