"""Splits the weights off a serialised model, so that protobuf parses only the small rest.

Parsing them would copy each weight twice more, and keep one of the copies for as long as the model lives.
"""

from primir.frontend.importing.encodings import DELIMITED, fields

_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9


def split_weights(model: memoryview) -> tuple[bytes, list[memoryview | None]]:
    """The model without the raw data of its graph's initialisers, and that data for each in turn."""
    payloads: list[memoryview | None] = []

    def without(message: memoryview, path: tuple[int, ...]) -> bytes:
        kept: list[bytes | memoryview] = []
        for number, whole, payload in fields(message):
            if number != path[0] or payload is None:
                kept.append(whole)
            elif len(path) == 1:
                payloads[-1] = payload
            else:
                if len(path) == 2:
                    payloads.append(None)
                inner = without(payload, path[1:])
                kept += [_encode(number << 3 | DELIMITED), _encode(len(inner)), inner]
        return b"".join(kept)

    return without(model, (_GRAPH, _INITIALIZER, _RAW_DATA)), payloads


def _encode(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _encode(value >> 7)
