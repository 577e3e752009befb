"""The PyTorch sources of the benchmark's models. `reduced` gives a tiny one with random weights."""

import torch
from torch import nn

# Kernel, expanded channels, output channels, squeeze-and-excitation, activation, stride.
_MOBILENET_BLOCKS = [
    (3, 16, 16, True, nn.ReLU, 2),
    (3, 72, 24, False, nn.ReLU, 2),
    (3, 88, 24, False, nn.ReLU, 1),
    (5, 96, 40, True, nn.Hardswish, 2),
    (5, 240, 40, True, nn.Hardswish, 1),
    (5, 240, 40, True, nn.Hardswish, 1),
    (5, 120, 48, True, nn.Hardswish, 1),
    (5, 144, 48, True, nn.Hardswish, 1),
    (5, 288, 96, True, nn.Hardswish, 2),
    (5, 576, 96, True, nn.Hardswish, 1),
    (5, 576, 96, True, nn.Hardswish, 1),
]


class Residual(nn.Module):
    def __init__(self, branch, shortcut):
        super().__init__()
        self.branch, self.shortcut = branch, shortcut

    def forward(self, x):
        return self.branch(x) + self.shortcut(x)


class Excitation(nn.Sequential):
    def __init__(self, channels):
        squeezed = -(-channels // 32) * 8
        squeeze, excite = nn.Conv2d(channels, squeezed, 1), nn.Conv2d(squeezed, channels, 1)
        super().__init__(nn.AdaptiveAvgPool2d(1), squeeze, nn.ReLU(), excite, nn.Hardsigmoid())

    def forward(self, x):
        return x * super().forward(x)


def _normed_conv(before, after, kernel, stride=1, groups=1, eps=1e-5):
    conv = nn.Conv2d(before, after, kernel, stride, kernel // 2, groups=groups, bias=False)
    return conv, nn.BatchNorm2d(after, eps, momentum=None)


def _calibrated(*layers):
    """As in a trained network, each batch norm has its own scale, and the statistics of its input."""
    network = nn.Sequential(*layers)
    for norm in network.modules():
        if isinstance(norm, nn.BatchNorm2d):
            nn.init.uniform_(norm.weight, 0.5, 1.5)
            nn.init.normal_(norm.bias, std=0.2)
    with torch.no_grad():
        network(torch.randn(8, 3, 128, 128))
    return network


def resnet18(reduced):
    width = 8 if reduced else 64
    layers = [*_normed_conv(3, width, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    for stride in [1, 2] if reduced else [1, 1, 2, 1, 2, 1, 2, 1]:
        before, width = width, width * stride
        branch = nn.Sequential(
            *_normed_conv(before, width, 3, stride), nn.ReLU(), *_normed_conv(width, width, 3)
        )
        shortcut = nn.Sequential(*(_normed_conv(before, width, 1, stride) if stride > 1 else ()))
        layers += [Residual(branch, shortcut), nn.ReLU()]
    return _calibrated(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 1000))


def mobilenet_v3_small(reduced):
    def conv(*sizes):
        return _normed_conv(*sizes, eps=1e-3)

    layers, width = [*conv(3, 16, 3, 2), nn.Hardswish()], 16
    for kernel, wide, after, excited, activation, stride in _MOBILENET_BLOCKS[2 * reduced :][
        : 2 if reduced else None
    ]:
        block = nn.Sequential(
            *([*conv(width, wide, 1), activation()] if wide != width else []),
            *conv(wide, wide, kernel, stride, wide),
            activation(),
            *([Excitation(wide)] if excited else []),
            *conv(wide, after, 1),
        )
        layers.append(Residual(block, nn.Identity()) if stride == 1 and after == width else block)
        width = after
    layers += [*conv(width, 6 * width, 1), nn.Hardswish(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return _calibrated(*layers, nn.Linear(6 * width, 1024), nn.Hardswish(), nn.Linear(1024, 1000))


def _from_hub(class_name, repository, reduced, **tiny):
    import transformers

    kind = getattr(transformers, class_name)
    return kind(kind.config_class(**tiny)) if reduced else kind.from_pretrained(repository)


class FirstOutput(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(x)[0]


class Cached(nn.Module):
    """A language model whose key-value cache is plain tensors, in and out."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask, *past):
        from transformers import DynamicCache

        cache = DynamicCache(zip(past[::2], past[1::2]))
        logits = self.model(input_ids, attention_mask=attention_mask, cache=cache).logits
        return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


def vit(reduced):
    tiny = dict(hidden_size=24, num_hidden_layers=1, num_attention_heads=2, intermediate_size=40)
    return FirstOutput(_from_hub("ViTForImageClassification", "google/vit-base-patch16-224", reduced, **tiny))


def distilgpt2(reduced):
    tiny = dict(n_embd=24, n_layer=1, n_head=2, initializer_range=0.2)
    return Cached(_from_hub("GPT2LMHeadModel", "distilbert/distilgpt2", reduced, **tiny))


def whisper_encoder(reduced):
    tiny = dict(d_model=24, encoder_layers=1, decoder_layers=0, encoder_ffn_dim=40, init_std=0.2)
    return FirstOutput(_from_hub("WhisperModel", "openai/whisper-tiny", reduced, **tiny).encoder)
