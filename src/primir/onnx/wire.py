"""Splits the weights off a serialised model, so that protobuf parses only the small rest.

Parsing them would copy each weight twice more, and keep one of the copies for as long as the model lives.
"""

from collections.abc import Iterator

_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9
_VARINT, _DELIMITED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}


class Malformed(Exception):
    """The bytes are not a whole protobuf message."""


def split_weights(model: memoryview) -> tuple[bytes, list[memoryview | None]]:
    """The model without the raw data of its graph's initialisers, and that data for each in turn."""
    payloads: list[memoryview | None] = []

    def without(message: memoryview, path: tuple[int, ...]) -> bytes:
        kept: list[bytes | memoryview] = []
        for number, whole, payload in _fields(message):
            if number != path[0] or payload is None:
                kept.append(whole)
            elif len(path) == 1:
                payloads[-1] = payload
            else:
                if len(path) == 2:
                    payloads.append(None)
                inner = without(payload, path[1:])
                kept += [_encode(number << 3 | _DELIMITED), _encode(len(inner)), inner]
        return b"".join(kept)

    return without(model, (_GRAPH, _INITIALIZER, _RAW_DATA)), payloads


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview, memoryview | None]]:
    """Each field's number, all of its bytes, and its payload if it is delimited by length."""
    end = 0
    while (start := end) < len(message):
        key, end = _decode(message, start)
        number, kind, payload = key >> 3, key & 7, None
        if kind == _DELIMITED:
            length, end = _decode(message, end)
            payload, end = message[end : end + length], end + length
        elif kind == _VARINT:
            _, end = _decode(message, end)
        elif kind in _FIXED_WIDTHS:
            end += _FIXED_WIDTHS[kind]
        else:
            raise Malformed
        if end > len(message) or not number:
            raise Malformed
        yield number, message[start:end], payload


def _decode(data: memoryview, position: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, position + count + 1
    raise Malformed


def _encode(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _encode(value >> 7)
