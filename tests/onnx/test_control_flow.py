import numpy as np
import pytest

import primir as pr
from primir.onnx import InferenceSession
from tests.onnx.models import assert_matches, assert_same, floats, model, oracle, program

CONSTANTS = "<int64 zero = {0}, int64 one = {1}, int64[1] first = {0}, int64[1] second = {1}, bool yes = {1}>"


def branching(if_true, if_false, condition="c"):
    return f"""If<then_branch = t () => (float[] r) {{ {if_true} }},
                  else_branch = e () => (float[] r) {{ {if_false} }}>({condition})"""


def names(loaded):
    return {op.name for op in loaded.graph.walk()}


SQUEEZE_IF_ONE = f"""s = Shape(x) m = Gather(s, one) c = Equal(m, one)
    t = {branching("r = Squeeze(x, second)", "r = Identity(x)")}"""


def test_a_constant_condition_is_folded():
    text = f"(float[n, 1] x) => (float[] y) {CONSTANTS} {{ {SQUEEZE_IF_ONE} y = Neg(t) }}"
    assert "cond" not in names(assert_matches(model(text), [floats(3, 1)]))


def test_branches_may_differ_in_size_even_by_data():
    positive = "z = Constant<value_float=0.0>() p = Greater(x, z) r = Compress(x, p)"
    sides = branching(positive, "r = Concat<axis=0>(x, x)")
    text = f"(float[n] x, bool c) => (float[] y) {{ t = {sides} y = Exp(t) }}"
    loaded = assert_matches(model(text), [floats(9), True], [floats(4), False], [-np.ones(2, "f"), True])
    assert loaded.compilations == 1


def test_branches_may_differ_in_rank():
    text = f"(float[n, m] x) => (float[] y) {CONSTANTS} {{ {SQUEEZE_IF_ONE} y = Flatten(t) }}"
    assert_matches(model(text), [floats(3, 1)], [floats(2, 5)])


def test_an_output_of_varying_rank_needs_a_session():
    proto = model(f"(float[n, m] x) => (float[] t) {CONSTANTS} {{ {SQUEEZE_IF_ONE} }}")
    with pytest.raises(pr.UnsupportedError, match=r"rank of an output.*InferenceSession"):
        pr.onnx.load(proto.SerializeToString())
    assert pr.onnx.load(proto.SerializeToString(), shapes={"x": (4, 1)}).outputs[0].shape == (4,)
    session = InferenceSession(proto)
    for x in (floats(3, 1), floats(2, 5)):
        assert_same(session.run(None, {"x": x}), oracle(proto).run(None, {"x": x}))


def test_a_branch_need_be_valid_only_when_taken():
    sides = branching(
        "k = Constant<value_ints=[2, 2]>() q = Reshape(x, k) r = ReduceSum(q, first)",
        "r = Unsqueeze(x, first)",
    )
    assert_matches(
        model(f"(float[n] x, bool c) => (float[] y) {CONSTANTS} {{ y = {sides} }}"),
        [floats(4), True],
        [floats(3), False],
    )
    never = program(f"(float[3] x, bool c) => (float[] y) {CONSTANTS} {{ y = {sides} }}")
    assert never(floats(3), False).shape == (1, 3)
    with pytest.raises(pr.ShapeError, match="cannot reshape"):
        never(floats(3), True)


def loop(body, arguments):
    return f"""Loop<body = b (int64 i, bool go, float[] h) => (bool more, float[] next, float[] row) {{
        {body} }}>({arguments})"""


def test_a_counted_loop_is_a_scan_and_differentiates():
    body = "more = Identity(go) v = Gather(x, i) next = Mul(h, v) row = Identity(next)"
    text = f"""(float[n] x, float start) => (float y, float[] rows) {CONSTANTS} {{
        count = Size(x) y, rows = {loop(body, "count, yes, start")} }}"""
    loaded = assert_matches(model(text), [floats(5), np.float32(2)], [floats(2), np.float32(1)])
    assert "while_loop" not in names(loaded)
    _, _, slope = pr.gradients(loaded, wrt="x")(np.array([2, 0, 3], "f"), np.float32(1))
    np.testing.assert_array_equal(slope, [0, 6, 0])


def test_a_loop_that_stops_by_itself_stacks_what_it_ran():
    body = "next = Add(h, h) more = Less(next, bound) row = Neg(h)"
    text = f"""(int64 most, bool c, float x, float bound) => (float y, float[] rows) {{
        y, rows = {loop(body, "most, c, x")} }}"""
    x = np.float32(1)
    loaded = assert_matches(model(text), [2**63 - 1, True, x, x * 40], [3, True, x, x * 40], [3, True, x, x])
    last, rows = loaded(3, False, x, x * 40)
    assert (last, rows.shape) == (1, (0,))


def test_a_step_may_compute_its_sizes():
    body = """more = Identity(go) next = Identity(h)
        a = Unsqueeze(i, first) b = Add(a, width) row = Slice(x, a, b)"""
    text = f"""(float[n] x, int64 count, int64[1] width) => (float[] y, float[] rows) {CONSTANTS} {{
        y, rows = {loop(body, "count, yes, x")} }}"""
    assert_matches(model(text), [floats(7), 4, [3]], [floats(5), 2, [1]])


def test_a_loop_that_grows_its_state_is_unrolled():
    body = "more = Identity(go) next = Concat<axis=0>(h, h) row = ReduceSum<keepdims=0>(h)"
    text = f"""(float[2] x) => (float[] y, float[] rows) <int64 count = {{3}}, bool yes = {{1}}> {{
        y, rows = {loop(body, "count, yes, x")} }}"""
    assert assert_matches(model(text), [floats(2)]).outputs[0].shape == (16,)


def test_scan_along_any_axis_in_either_direction():
    text = """(float[3] start, float[3, n] x) => (float[3] y, float[3, n] rows) {
        y, rows = Scan<num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],
            scan_output_axes=[-1], body = b (float[3] h, float[3] v) => (float[3] next, float[3] row) {
                t = Add(h, v) next = Tanh(t) row = Mul(next, w) }>(start, x) }"""
    assert_matches(model(text, w=floats(3, seed=1)), [floats(3), floats(3, 6)], [floats(3), floats(3, 1)])


def test_sequences():
    text = f"""(float[3, n] x) => (float[] y) {CONSTANTS} {{ rows = SplitToSequence<keepdims=0>(x)
        row = SequenceAt(rows, one) fewer = SequenceErase(rows, zero) negated = Neg(row)
        more = SequenceInsert(fewer, negated, one) y = ConcatFromSequence<axis=1, new_axis=1>(more) }}"""
    assert_matches(model(text), [floats(3, 4)])


def test_a_models_own_functions_take_attributes_and_nest():
    text = """(float[n] x) => (float[n] y) { [outer] t = local.Twice<slope=0.25>(x) y = local.Leak(t) }
        <domain: "local", opset_import: ["": 18, "local": 1]>
        Twice <slope> (a) => (b) { t = local.Leak<k: float = @slope>(a) b = local.Leak<k: float = @slope>(t) }
        <domain: "local", opset_import: ["": 18]>
        Leak <k: float = 0.5> (a) => (b) { [inner] b = LeakyRelu<alpha: float = @k>(a) }"""
    loaded = program(text)
    np.testing.assert_array_equal(loaded(np.array([-32, 3], "f")), [-1, 3])
    assert str(loaded.ops[0].origin) == "outer > Leak:t > inner"
