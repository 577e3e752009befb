"""Small files that ask for very much, by depth, repetition or doubling. Random damage rarely makes those."""

from onnx import helper

from tests.onnx.models import model


def lines(template, count, separator=" "):
    """`template` again and again, with # for a number and @ for the one after it."""
    return separator.join(template.replace("#", str(i)).replace("@", str(i + 1)) for i in range(count))


def text(body, inputs="%0: float32[n, m]", outputs=""):
    return f"graph({inputs}) {{ {body} return {outputs} }}".encode()


def onnx_file(body, inputs="float[n, m] x0", last=0):
    return model(f"({inputs}) => (float[] y) {{ {body} y = Identity(x{last}) }}", 20).SerializeToString()


def nested_ifs(depth):
    proto = model("(bool c) => (bool y) { y = Identity(c) }")
    graph = proto.graph
    for _ in range(depth):
        graph.node[0].CopyFrom(helper.make_node("If", ["c"], ["y"]))
        inner = graph.node[0].attribute.add(name="then_branch", type=5).g
        inner.node.add()
        graph = inner
    return proto.SerializeToString()


def constant(name, *values):
    return f"{name} = Constant<value_ints = {list(values)}>()"


LAUGHS = "_l0: &a0 [x, x]\n" + lines("_l@: &a@ [*a#, *a#]", 60, "\n")
MERGES = "_l0: &a0 {doc: x}\n" + lines("_l@: &a@ {<<: [*a#, *a#]}", 60, "\n")

EXTREMES = {
    "text": [
        lambda: text("", outputs=lines('%0 "y"', 20_000, ", ")),
        lambda: text("", lines('%# "x": float32[]', 20_000, ", ")),
        lambda: text("", lines("%#: float32[n#]", 5000, ", ")),
        lambda: text(lines("%@ = exp(%#)", 5000), "%0: float32[], " + lines("%a#: float32[n#]", 5000, ", ")),
        lambda: text(lines("bind_size(%0, binds=size(k#))", 2000), "%0: int64[]"),
        lambda: text("%1, %2 = slogdet(%0)", "%0: float32[1000000000, 3]"),
        lambda: text(f"%1 = exp{'_grad' * 39}(%0)"),
        lambda: text(lines("%@ = concat(%#, %#, axis=0)", 16_000), "%0: float32[1]", "%16000"),
        lambda: text("%1 = iota(size=size(" + "*".join(["9" * 4000] * 4) + "))"),
        lambda: text(
            "%1 = broadcast_to(%0, shape=[" + lines("size(a# + b#)", 40, ", ") + "])", "%0: float32[]"
        ),
        lambda: text("%1 = broadcast_to(%0, shape=[" + "1, " * 1000 + "])", "%0: float32[]"),
        lambda: text("%1 = iota(size=size(" + "*".join("a" * 400) + " // (a + b + c + d)))"),
        lambda: text("%1 = iota(size=size(" + "max(n - " * 60 + "m" + ", m)" * 60 + "))"),
        lambda: text("%1 = exp(%0) @(" + '"' * 50_001),
        lambda: text("%1 = iota(size=" + "a[" * 50_000),
        lambda: text("%1 = iota(size=1." + "1" * 100_000 + "x)"),
    ],
    "records": [
        lambda: b"a: " + b"[" * 200_000,
        lambda: b"a: " + b"{a: " * 200_000,
        lambda: b"a: &a {attrs: {k: [any, *a]}}",
        lambda: b"a: {attrs: {k: [any, &a [*a]]}}",
        lambda: b"a: {attrs: {k: [shape, &a [*a]]}}",
        lambda: b"a: {doc: " + b"1:" * 100_000 + b"1}",
        lambda: b"a: {doc: 0x" + b"f" * 100_000 + b"}",
        lambda: f"{LAUGHS}\na: {{doc: *a60}}".encode(),
        lambda: f"{LAUGHS}\na: {{? *a60 : 1}}".encode(),
        lambda: f"{MERGES}\na: *a60".encode(),
        lambda: f"a: {{operands: [{lines('x#', 20_000, ', ')}]}}".encode(),
    ],
    "onnx": [
        lambda: nested_ifs(30),
        lambda: nested_ifs(500),
        lambda: onnx_file("", lines("float[n] x#", 10_000, ", ")),
        lambda: onnx_file("x0 = Shape(x)" + lines("x@ = Mul(x#, x#)", 60), "float[n] x", 60),
        lambda: onnx_file(
            f"x0 = Shape(x) {constant('k', 1)}" + lines("s# = Add(x#, k) x@ = Mul(s#, s#)", 60),
            "float[n] x",
            60,
        ),
        lambda: onnx_file(
            "x0 = Shape<end=1>(x) k = Shape<start=1>(x)" + lines("s# = Sub(x#, k) x@ = Abs(s#)", 60),
            "float[n, m] x",
            60,
        ),
        lambda: onnx_file(
            f"{constant('a', -1, 1)} {constant('b', -1)}"
            + lines("c# = Reshape(x#, a) o# = Add(c#, x#) x@ = Reshape(o#, b)", 60),
            "float[n] x0",
            60,
        ),
        lambda: onnx_file(
            f"{constant('a', -7)} {constant('b', 5)} {constant('c', 0)} {constant('d', 2)}"
            + lines("s# = Slice(x#, a, b, c, d) x@ = Concat<axis=0>(s#, x#)", 60),
            last=60,
        ),
        lambda: onnx_file(
            f"s0 = SequenceConstruct(x0) {constant('k', 10**9)} x1 = Tile(x0, k) s = SplitToSequence(x1)",
            "float[1] x0",
        ),
    ],
}
