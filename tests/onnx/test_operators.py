"""What the standard's node tests leave out: symbolic sizes, old opsets and rarer attributes."""

import numpy as np
import pytest

import primir as pr
from tests.onnx.models import assert_matches, floats, model, program

IMAGES = [floats(2, 4, 9, 8)], [floats(1, 4, 6, 11)]
PARAMETERS = {"w": floats(4, 2, 3, 2), "b": floats(4), "slope": floats(4, 1, 1)}


def on_images(*nodes, constants=""):
    outputs = ", ".join(f"float[] y{i}" for i in range(len(nodes)))
    body = " ".join(f"y{i} = {node}" for i, node in enumerate(nodes))
    return f"(float[n, 4, h, w_] x) => ({outputs}) {f'<{constants}>' if constants else ''} {{ {body} }}"


def test_convolutions():
    text = on_images(
        'Conv<group=2, strides=[2, 3], auto_pad="SAME_LOWER">(x, w, b)',
        "Conv<group=2, pads=[0, 2, 1, 0], dilations=[2, 1]>(x, w)",
        "ConvTranspose<group=2, strides=[2, 2], pads=[1, 0, 0, 2], output_padding=[1, 0]>(x, w, b)",
        'ConvTranspose<group=2, strides=[2, 2], auto_pad="SAME_UPPER">(x, w, b)',
    )
    assert assert_matches(model(text, **PARAMETERS), *IMAGES).compilations == 1


def test_pools():
    text = on_images(
        'MaxPool<kernel_shape=[3, 2], strides=[2, 2], auto_pad="SAME_UPPER">(x)',
        "MaxPool<kernel_shape=[3, 3], strides=[2, 3], pads=[0, 1, 2, 0], ceil_mode=1>(x)",
        "AveragePool<kernel_shape=[3, 3], strides=[2, 2], pads=[2, 0, 1, 1], "
        "count_include_pad=1, ceil_mode=1>(x)",
        'AveragePool<kernel_shape=[2, 3], strides=[2, 2], auto_pad="SAME_LOWER">(x)',
    )
    assert_matches(model(text, 19), *IMAGES)


def test_resizing():
    text = on_images(
        'Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, , double)',
        'Resize<mode="linear">(x, , uneven)',
        'Resize<mode="cubic", coordinate_transformation_mode="pytorch_half_pixel">(x, , uneven)',
        'Resize<mode="linear", antialias=1, axes=[2, 3]>(x, , , sizes)',
        constants="float[4] double = {1, 1, 2, 2}, float[4] uneven = {1, 1, 0.75, 1.5}, "
        "int64[2] sizes = {4, 5}",
    )
    assert "interpolate" in {op.name for op in assert_matches(model(text), *IMAGES).ops}


def test_opset_7():
    text = on_images(
        "Softmax<axis=2>(x)",
        "Slice<starts=[-3, 1], ends=[2147483647, -1], axes=[3, 2]>(x)",
        'Pad<pads=[0, 0, 1, 2, 0, 0, 0, 1], mode="reflect">(x)',
        "Clip<min=-0.5>(x)",
        "Upsample<scales=[1.0, 1.0, 2.0, 3.0]>(x)",
        "ReduceSum<axes=[1, 3]>(x)",
        "Dropout<ratio=0.3>(x)",
        "PRelu(x, slope)",
        "HardSigmoid(x)",
    )
    assert_matches(model(text, 7, **PARAMETERS), *IMAGES)


def test_shape_chains_fold_even_through_int32():
    text = """(float[n, m, 6] x) => (float[] y)
        <int32[2] tail = {-1, 3}, int64[1] a = {0}, int64[1] b = {1}> {
        s = Shape(x) narrow = Cast<to=6>(s) head = Slice(narrow, a, b) joined = Concat<axis=0>(head, tail)
        wide = Cast<to=7>(joined) y = Reshape(x, wide) }"""
    loaded = assert_matches(model(text), [floats(2, 5, 6)])
    assert str(loaded.outputs[0].shape) == "(n, 2*m, 3)"


def test_padding_to_a_multiple_stays_an_expression():
    text = """(float[n] x) => (float[] y) <int64[1] four = {4}, int64[1] zero = {0}> {
        s = Shape(x) negated = Neg(s) extra = Mod(negated, four) pads = Concat<axis=0>(zero, extra)
        y = Pad(x, pads) }"""
    loaded = assert_matches(model(text), [floats(5)], [floats(8)])
    assert "bind_size" not in {op.name for op in loaded.ops}


def test_sizes_that_come_as_data():
    text = """(float[n, 6] x, int64[2] shape, int64[1] start, int64[1] end) => (float[] y, float[] z) {
        y = Reshape(x, shape) z = Slice(x, start, end) }"""
    x, huge = floats(4, 6), np.iinfo(np.int64).max
    calls = [x, [0, -1], [-3], [huge]], [x, [-1, 8], [-huge - 1], [2]], [x, [2, 12], [3], [1]]
    assert assert_matches(model(text), *calls).compilations == 1


def test_a_cache_that_starts_empty():
    text = """(float[b, 1, 4] x, float[b, past, 4] cache) => (float[] y, float[] present) {
        present = Concat<axis=1>(cache, x) keys = Transpose<perm=[0, 2, 1]>(present) scores = MatMul(x, keys)
        shares = Softmax(scores) y = MatMul(shares, present) }"""
    calls = ([floats(2, 1, 4), floats(2, past, 4, seed=1)] for past in (0, 1, 5))
    assert assert_matches(model(text), *calls).compilations == 1


@pytest.mark.parametrize(
    ("kind", "gates", "attributes"),
    [
        (
            "RNN",
            1,
            'activations=["LeakyRelu", "HardSigmoid"], activation_alpha=[0.1, 0.3],activation_beta=[0.4]',
        ),
        ("GRU", 3, "linear_before_reset=1"),
        ("GRU", 3, "clip=0.7"),
        ("LSTM", 4, "input_forget=1"),
    ],
)
def test_recurrent_layers_with_lengths(kind, gates, attributes):
    text = f"""(float[t, n, 3] x, int32[n] lengths, float[2, n, 5] start) => (float[] y, float[] last) {{
        y, last = {kind}<hidden_size=5, direction="bidirectional", {attributes}>(
            x, w, r, b, lengths, start) }}"""
    weights = {"w": floats(2, 5 * gates, 3), "r": floats(2, 5 * gates, 5) / 2, "b": floats(2, 10 * gates)}
    calls = ([floats(4, len(n), 3), np.array(n, np.int32), floats(2, len(n), 5)] for n in ([4, 1, 3], [2, 4]))
    assert_matches(model(text, **weights), *calls)


def test_detection():
    rng = np.random.default_rng(0)
    text = """(float[2, n, 4] boxes, float[2, 3, n] scores) => (int64[] y)
        <int64[1] most = {6}, float[1] overlap = {0.3}, float[1] least = {0.2}> {
        y = NonMaxSuppression(boxes, scores, most, overlap, least) }"""
    assert_matches(
        model(text), *([rng.random((2, n, 4), "f"), rng.random((2, 3, n), "f")] for n in (40, 3, 0))
    )
    text = """(float[2, 3, 9, 8] x, float[k, 4] rois, int64[k] images) => (float[] y) {
        y = RoiAlign<output_height=2, output_width=3, spatial_scale=0.5>(x, rois, images) }"""
    rois = np.array([[0, 0, 15, 17], [3, 2, 5, 9], [-6, 8, 22, 11]], "f")
    assert_matches(model(text), [floats(2, 3, 9, 8), rois, [1, 0, 1]])


def test_dynamic_quantisation():
    text = """(float[n, 8] x) => (int32[] y, float s) <int8[3] zeros = {0, -2, 5}> {
        q, s, zero = DynamicQuantizeLinear(x) y = MatMulInteger(q, w, zero, zeros) }"""
    weight = np.random.default_rng(0).integers(-60, 60, (8, 3), np.int8)
    assert_matches(model(text, w=weight), [floats(5, 8)])


def test_layer_norm_centres_before_squaring():
    loaded = program(
        "(float[4] x) => (float[4] y, float[1] m, float[1] r) { y, m, r = LayerNormalization(x, g) }",
        g=np.ones(4, "f"),
    )
    y, mean, inverse = loaded(np.arange(4, dtype="f") + 40000)
    np.testing.assert_allclose(
        [*y, *mean, *inverse], [-1.3416, -0.4472, 0.4472, 1.3416, 40001.5, 0.8944], atol=1e-4
    )


def test_integer_division_truncates_and_is_checked():
    loaded = program("(int64[n] a, int64[n] b) => (int64[n] y) { y = Div(a, b) }")
    np.testing.assert_array_equal(loaded([8, -8, 7, -7], [-3, 3, -2, 2]), [-2, -2, -3, -3])
    with pytest.raises(ZeroDivisionError):
        loaded([1, 2], [1, 0])


def test_random_ops_have_their_distribution():
    text = """(float[n] x) => (float[n] a, float[n] b, float[n] c) <float ratio = {0.25}, bool on = {1}> {
        a = RandomNormalLike<mean=3.0, scale=2.0>(x) b = RandomUniformLike<low=1.0, high=2.0>(x)
        c = Dropout(x, ratio, on) }"""
    normal, uniform, dropped = program(text)(np.ones(40000, "f"))
    found = [normal.mean(), normal.std(), uniform.min(), uniform.max(), dropped.mean(), (dropped == 0).mean()]
    np.testing.assert_allclose(found, [3, 2, 1, 2, 1, 0.25], atol=0.04)


def test_gradients_by_inputs_and_weights():
    w, x = floats(3, 2), floats(5, 3)
    loaded = program("(float[n, 3] x) => (float[n, 2] y) { t = MatMul(x, w) y = Tanh(t) }", w=w)
    _, by_x, by_w = pr.gradients(loaded, wrt=["x", "w"])(x)
    slope = 1 - np.tanh(x @ w) ** 2
    np.testing.assert_allclose(by_x, slope @ w.T, atol=1e-5)
    np.testing.assert_allclose(by_w, x.T @ slope, atol=1e-5)


def test_the_extremes_of_an_axis_that_turns_out_empty():
    body = "a = ReduceMax<axes=[1]>(x) b = ReduceMin<axes=[1]>(x)"
    largest, smallest = program(f"(float[2, n] x) => (float[] a, float[] b) {{ {body} }}", 13)(floats(2, 0))
    assert largest.tolist() == [[-np.inf]] * 2 and smallest.tolist() == [[np.inf]] * 2


@pytest.mark.parametrize("scales", [(0.6, 0.6), (1.5, 0.7), (0.5, 2)])
def test_nearest_resize_of_opset_10_rounds_up_where_it_shrinks(scales):
    scales, x = np.array(scales, np.float32), floats(9, 23)
    assert_matches(model("(float[h, w] x) => (float[] y) { y = Resize(x, s) }", 10, s=scales), [x])
    assert_matches(model("(float[h, w] x, float[2] s) => (float[] y) { y = Resize(x, s) }", 10), [x, scales])


def test_a_backward_slice_from_before_the_start_takes_the_first_element():
    bounds = {"stop": np.array([-100]), "axis": np.array([0]), "step": np.array([-1])}
    body = "=> (float[] y) { y = Slice(x, start, stop, axis, step) }"
    xs, start = [floats(n) for n in (0, 1, 4, 5, 7)], np.array([-5])
    assert_matches(model(f"(float[n] x) {body}", start=start, **bounds), *([x] for x in xs))
    assert_matches(model(f"(float[3] x) {body}", start=start, **bounds), [floats(3)])
    assert_matches(model(f"(float[n] x, int64[1] start) {body}", **bounds), *([x, start] for x in xs))


@pytest.mark.parametrize(
    ("node", "rank"), [("Gemm", 2), ("ConvTranspose<output_padding=[1], strides=[2], pads=[0, 1]>", 3)]
)
def test_a_float16_product_is_not_rounded_before_its_bias(node, rank):
    x, shape = np.full([1] * rank, 1 + 2**-10, np.float16), [1] * rank
    text = f"(float16{shape} x) => (float16[] y) {{ y = {node}(x, x, bias) }}"
    assert program(text, bias=np.float16([-1 - 2**-9]))(x).item() == 2**-20
