"""Small random changes to bytes, text, nests and protobuf messages. Each takes a `random.Random`."""

import copy
import re

import numpy as np
import onnx

INTEGERS = [
    0,
    1,
    -1,
    2,
    -2,
    3,
    5,
    7,
    64,
    1000,
    10**5,
    10**7,
    10**9,
    -(10**9),
    2**31,
    2**40,
    2**63 - 1,
    -(2**63),
]
FLOATS = [0.0, -1.0, 0.5, 1e-30, 1e9, 1e38, float("inf"), float("nan")]
LITERALS = [*map(str, INTEGERS + FLOATS), "9" * 40, "None", "True", "[]", "[0, 0]", "[[1]]", '""', '"x"']
LITERALS += ["size(n)", "size(n - 9)", "size(n // m)", "size(q)", "int8", "bool", "float32[2]", 'python("f")']
SCALARS = [None, True, "", "x", "x*", "x?", "self", "名", "\0", "\ud800", *INTEGERS, *FLOATS]

_TOKEN = re.compile(r'"[^"\n]*"|%\w+|-?\d[\w.]*|\w+|\s+|.', re.DOTALL)
_ASSIGNED = re.compile(r"(?<=\w=)(?:\[[^]]*\]|size\([^)]*\)|[^,)]+)")


def mutate_bytes(data, rng):
    start = rng.randrange(len(data) + 1)
    stop, other = start + rng.choice([1, 1, 1, 2, 8]), rng.randrange(len(data) + 1)
    middle = rng.choice(
        [b"", bytes([rng.randrange(20)]), rng.randbytes(1), b"\xff" * 8, data[other : other + 16]]
    )
    return data[:start] if rng.random() < 0.05 else data[:start] + middle + data[stop:]


def mutate_text(text, rng, words=()):
    """Most changes keep the grammar, so that they reach the rules behind it."""
    choice, spans = rng.random(), [match.span() for match in _ASSIGNED.finditer(text)]
    if choice < 0.3 and spans:
        start, stop = rng.choice(spans)
        return text[:start] + rng.choice(LITERALS) + text[stop:]
    if choice > 0.9:
        lines = text.split("\n")
        lines[rng.randrange(len(lines))] = rng.choice(["", rng.choice(lines), rng.choice(lines) * 2])
        return "\n".join(lines)
    tokens = _TOKEN.findall(text) or [""]
    places = [i for i, token in enumerate(tokens) if choice > 0.8 or _kind(token)]
    place = rng.choice(places or [0])
    kind = _kind(tokens[place])
    alike = [token for token in tokens if _kind(token) == kind]
    others = {"number": list(map(str, INTEGERS)), "word": [*words, *map(str, INTEGERS)]}.get(kind, alike)
    tokens[place] = rng.choice(rng.choice([alike, others, others, ["", tokens[place] * 5000]]))
    return "".join(tokens)


def _kind(token):
    kinds = {"number": r"-?\d", "word": r"\w", "value": "%", "string": '"'}
    return next((kind for kind, start in kinds.items() if re.match(start, token)), None)


def mutate_nest(nest, rng, words=()):
    """For what YAML and JSON hold."""
    nest = copy.deepcopy(nest)
    parts = [nest]
    for part in parts:
        parts += [item for item in (part.values() if isinstance(part, dict) else part) if _holds(item)]
    part, value = rng.choice(parts), rng.choice([*SCALARS, *words, [], {}, copy.deepcopy(rng.choice(parts))])
    key = rng.choice(list(part) if isinstance(part, dict) else range(len(part)))
    if isinstance(part, dict) and rng.random() < 0.3:
        part[rng.choice([*SCALARS, *words])] = part[key] if len(part) == 1 else part.pop(key)
    else:
        part[key] = value if rng.random() < 0.8 else [value]
    return nest


def _holds(item):
    return isinstance(item, dict | list) and item


def mutate_message(message, rng, words=()):
    """Changes one field of a protobuf message, at any depth, in place."""
    messages, strings = [message], [""]
    for inner in messages:
        for field, value in inner.ListFields():
            items = list(value) if field.is_repeated else [value]
            messages += items if field.message_type else []
            strings += [item for item in items if isinstance(item, str)]
    # Attributes and small tensors hold the numbers that converters act on.
    numeric = [m for m in messages if isinstance(m, onnx.AttributeProto | onnx.TensorProto)]
    target = rng.choice(numeric if numeric and rng.random() < 0.6 else messages)
    if isinstance(target, onnx.TensorProto) and target.raw_data and rng.random() < 0.7:
        data = np.frombuffer(target.raw_data, np.uint8).copy()
        integers = target.data_type == target.INT64
        new = np.array([rng.choice(INTEGERS if integers else FLOATS)], np.int64 if integers else np.float32)
        if len(data) % new.nbytes == 0:
            data.view(new.dtype)[rng.randrange(len(data) // new.nbytes)] = new[0]
        target.raw_data = data.tobytes()
        return
    present = [field for field, _ in target.ListFields() if field.name not in ("name", "type")]
    field = rng.choice(present if present and rng.random() < 0.85 else target.DESCRIPTOR.fields)
    if field.message_type:
        _mutate_list(target, field, rng) if field.is_repeated else target.ClearField(field.name)
        return
    text = rng.choice(words if field.name == "op_type" and words else strings)
    number = rng.choice([rng.choice(INTEGERS), rng.randrange(25)])
    by_type = {field.TYPE_STRING: text, field.TYPE_BYTES: text.encode(), field.TYPE_FLOAT: rng.choice(FLOATS)}
    try:
        if not field.is_repeated:
            setattr(target, field.name, by_type.get(field.type, number))
        elif (items := getattr(target, field.name)) and rng.random() < 0.7:
            items[rng.randrange(len(items))] = by_type.get(field.type, number)
        elif items and rng.random() < 0.5:
            del items[-1]
        else:
            items.append(by_type.get(field.type, number))
    except ValueError:  # The field cannot hold that number.
        target.ClearField(field.name)


def _mutate_list(message, field, rng):
    items = getattr(message, field.name)
    if not items:
        items.add()
    elif rng.random() < 0.5:
        del items[rng.randrange(len(items))]
    else:
        items.add().CopyFrom(rng.choice(items))
