# Generated from the op records by tools/generate_reference.py. Do not edit.
# ruff: noqa
# fmt: off

import builtins
from typing import Any

def adaptive_avg_pool1d(input: Any, output_size: Any) -> Any:
    """`adaptive_avg_pool2d` over one spatial axis."""
def adaptive_avg_pool2d(input: Any, output_size: Any) -> Any:
    """The means of `output_size` bins. None keeps a size."""
def adaptive_avg_pool3d(input: Any, output_size: Any) -> Any:
    """`adaptive_avg_pool2d` over three spatial axes."""
def adaptive_max_pool1d(input: Any, output_size: Any) -> Any:
    """`adaptive_max_pool2d` over one spatial axis."""
def adaptive_max_pool2d(input: Any, output_size: Any) -> Any:
    """The maxima of `output_size` bins. None keeps a size."""
def adaptive_max_pool3d(input: Any, output_size: Any) -> Any:
    """`adaptive_max_pool2d` over three spatial axes."""
def avg_pool1d(input: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, ceil_mode: builtins.bool = False, count_include_pad: builtins.bool = True, divisor_override: int | None = None) -> Any:
    """`avg_pool2d` over one spatial axis."""
def avg_pool2d(input: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, ceil_mode: builtins.bool = False, count_include_pad: builtins.bool = True, divisor_override: int | None = None) -> Any:
    """The mean of each window."""
def avg_pool3d(input: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, ceil_mode: builtins.bool = False, count_include_pad: builtins.bool = True, divisor_override: int | None = None) -> Any:
    """`avg_pool2d` over three spatial axes."""
def batch_norm(input: Any, running_mean: Any = None, running_var: Any = None, weight: Any = None, bias: Any = None, training: builtins.bool = False, momentum: float = 0.1, eps: float = 1e-05) -> Any:
    """Normalises each channel, by the running statistics or, in `training`, by those of the batch. Nothing changes in place, so in training the running statistics are None; `update_running_stats` moves them."""
def binary_cross_entropy(input: Any, target: Any, weight: Any = None, reduction: str = 'mean') -> Any:
    """The cross-entropy of probabilities, whose logarithms stop at -100. One outside [0, 1] gives NaN."""
def binary_cross_entropy_with_logits(input: Any, target: Any, weight: Any = None, reduction: str = 'mean', pos_weight: Any = None) -> Any:
    """`binary_cross_entropy` of `sigmoid(input)`, without its rounding."""
def celu(input: Any, alpha: float = 1.0) -> Any:
    """`input` above 0, else `alpha * expm1(input / alpha)`."""
def conv1d(input: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1) -> Any:
    """`conv2d` over one spatial axis."""
def conv2d(input: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1) -> Any:
    """Cross-correlates (batch, channels, height, width) with (outputs, channels / groups, height, width). `padding` is same, valid, or for each axis a number or a pair (before, after)."""
def conv3d(input: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1) -> Any:
    """`conv2d` over three spatial axes."""
def conv_transpose1d(input: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, output_padding: Any = 0, groups: int = 1, dilation: Any = 1) -> Any:
    """`conv_transpose2d` over one spatial axis."""
def conv_transpose2d(input: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, output_padding: Any = 0, groups: int = 1, dilation: Any = 1) -> Any:
    """The transpose of `conv2d`, with a weight of shape (channels, outputs / groups, height, width)."""
def conv_transpose3d(input: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, output_padding: Any = 0, groups: int = 1, dilation: Any = 1) -> Any:
    """`conv_transpose2d` over three spatial axes."""
def cosine_similarity(x1: Any, x2: Any, axis: int = 1, eps: float = 1e-08) -> Any:
    """The cosine of the angle between vectors along `axis`. A norm below `eps` counts as `eps`."""
def cross_entropy(input: Any, target: Any, weight: Any = None, ignore_index: int = -100, reduction: str = 'mean', label_smoothing: float = 0.0) -> Any:
    """The negative log-likelihood of `target` under the logits `input`, whose classes lie along axis 1. `target` holds class indices, which are checked, or probabilities."""
def dropout(key: Any, x: Any, p: float = 0.5, training: builtins.bool = True) -> Any:
    """Zeroes each element with probability `p`, and scales the others by `1 / (1 - p)`. `key` sets the mask."""
def elu(input: Any, alpha: float = 1.0) -> Any:
    """`input` above 0, else `alpha * expm1(input)`."""
def embedding(input: Any, weight: Any, padding_idx: int | None = None) -> Any:
    """The rows of `weight` at the indices `input`. The row `padding_idx` gets no gradient."""
def gelu(input: Any, approximate: str = 'none') -> Any:
    """`input` times its normal distribution function. `approximate` is none or tanh."""
def glu(input: Any, axis: int = -1) -> Any:
    """The first half along `axis`, times the sigmoid of the second."""
def grid_sample(input: Any, grid: Any, mode: str = 'bilinear', padding_mode: str = 'zeros', align_corners: builtins.bool = False) -> Any:
    """Reads (batch, channels, *space) at the points of `grid`, whose coordinates run from -1 to 1, last axis first. `mode` is bilinear, nearest or bicubic, and `padding_mode` zeros, border or reflection."""
def group_norm(input: Any, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-05) -> Any:
    """Normalises each example over each of `num_groups` groups of channels. Then scales and shifts each channel."""
def hardsigmoid(input: Any) -> Any:
    """`relu6(input + 3) / 6`."""
def hardswish(input: Any) -> Any:
    """`input * hardsigmoid(input)`."""
def hardtanh(input: Any, min_val: float = -1.0, max_val: float = 1.0) -> Any:
    """Clips to a range. Its slope at either end is 0."""
def huber_loss(input: Any, target: Any, reduction: str = 'mean', delta: float = 1.0) -> Any:
    """Half the squared error up to `delta`, and a straight line beyond."""
def instance_norm(input: Any, running_mean: Any = None, running_var: Any = None, weight: Any = None, bias: Any = None, use_input_stats: builtins.bool = True, momentum: float = 0.1, eps: float = 1e-05) -> Any:
    """Normalises each channel of each example, by its own statistics or else by the running ones."""
def interpolate(input: Any, size: Any = None, scale_factor: Any = None, mode: str = 'nearest', align_corners: builtins.bool | None = None, recompute_scale_factor: builtins.bool | None = None) -> Any:
    """Resizes the axes after batch and channels, to `size` or by `scale_factor`. `mode` is nearest, nearest-exact, linear, bilinear, trilinear, bicubic or area."""
def kl_div(input: Any, target: Any, reduction: str = 'mean', log_target: builtins.bool = False) -> Any:
    """`target * (log(target) - input)`, for log-probabilities `input`. `reduction` may also be batchmean."""
def l1_loss(input: Any, target: Any, reduction: str = 'mean') -> Any:
    """The absolute error."""
def layer_norm(input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-05) -> Any:
    """Gives the trailing axes, of `normalized_shape`, mean 0 and variance 1. Then scales and shifts."""
def leaky_relu(input: Any, negative_slope: float = 0.01) -> Any:
    """`input` above 0, else `negative_slope * input`."""
def linear(input: Any, weight: Any, bias: Any = None) -> Any:
    """`input @ weight.T + bias`."""
def log_softmax(input: Any, axis: int = -1, *, dtype: Any = None) -> Any:
    """`log(softmax(input))`, without its underflow."""
def logsigmoid(input: Any) -> Any:
    """`log(sigmoid(input))`."""
def max_pool1d(input: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, ceil_mode: builtins.bool = False) -> Any:
    """`max_pool2d` over one spatial axis."""
def max_pool2d(input: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, ceil_mode: builtins.bool = False) -> Any:
    """The largest element of each window. The first of equals gets the gradient."""
def max_pool3d(input: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, ceil_mode: builtins.bool = False) -> Any:
    """`max_pool2d` over three spatial axes."""
def mish(input: Any) -> Any:
    """`input * tanh(softplus(input))`."""
def mse_loss(input: Any, target: Any, reduction: str = 'mean') -> Any:
    """The squared error."""
def nll_loss(input: Any, target: Any, weight: Any = None, ignore_index: int = -100, reduction: str = 'mean') -> Any:
    """Minus the log-probabilities `input`, whose classes lie along axis 1, at the indices `target`."""
def normalize(input: Any, p: float = 2.0, axis: Any = 1, eps: float = 1e-12) -> Any:
    """Divides by the `p`-norm over `axis`, or by `eps` if that is larger."""
def one_hot(tensor: Any, num_classes: Any = -1) -> Any:
    """An int64 1 at each index along a new last axis. By default the largest index sets its size."""
def pad(input: Any, pad: Any, mode: str = 'constant', value: Any = None) -> Any:
    """Pads by (left, right, top, bottom, ...), from the last axis backwards. A negative width crops."""
def prelu(input: Any, weight: Any) -> Any:
    """`leaky_relu` whose slopes are `weight`: one in all, or one for each channel along axis 1."""
def relu(input: Any) -> Any:
    """`max(input, 0)`. Its slope at 0 is 0."""
def relu6(input: Any) -> Any:
    """Clips to the range from 0 to 6."""
def rms_norm(input: Any, normalized_shape: Any, weight: Any = None, eps: float | None = None) -> Any:
    """Divides by the root mean square over the trailing axes, of `normalized_shape`, and scales. `eps` defaults to the precision of the dtype that it computes in."""
def scaled_dot_product_attention(query: Any, key: Any, value: Any, attn_mask: Any = None, dropout_p: float = 0.0, is_causal: builtins.bool = False, scale: float | None = None, enable_gqa: builtins.bool = False, dropout_key: Any = None) -> Any:
    """`softmax(query @ key.mT * scale + attn_mask) @ value`. A boolean mask is true where a query may look, and a query that may look nowhere gives 0. With `enable_gqa`, groups of query heads share a key head."""
def selu(input: Any) -> Any:
    """`elu`, with the constants that keep mean 0 and variance 1."""
def sigmoid(input: Any) -> Any:
    """`1 / (1 + exp(-input))`."""
def silu(input: Any) -> Any:
    """`input * sigmoid(input)`."""
def smooth_l1_loss(input: Any, target: Any, reduction: str = 'mean', beta: float = 1.0) -> Any:
    """The absolute error, rounded off within `beta` of 0."""
def softmax(input: Any, axis: int = -1, *, dtype: Any = None) -> Any:
    """`exp(input)`, scaled to sum to 1 along `axis`. A row that is all -inf gives NaN."""
def softplus(input: Any, beta: float = 1.0, threshold: float = 20.0) -> Any:
    """`log(1 + exp(beta * input)) / beta`, or `input` where `beta * input` is above `threshold`."""
def softsign(input: Any) -> Any:
    """`input / (1 + abs(input))`."""
def tanh(x: Any) -> Any:
    """The hyperbolic tangent."""
def update_running_stats(input: Any, running_mean: Any, running_var: Any, momentum: float = 0.1) -> Any:
    """`batch_norm`'s running mean and unbiased variance after one more training batch."""
