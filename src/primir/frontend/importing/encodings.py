"""The bytes of model files: protobuf's wire format, and the pointer that Git LFS leaves in place of data."""

from collections.abc import Iterator

from primir.errors import FormatError

_LFS_POINTER = b"version https://git-lfs"
_VARINT, DELIMITED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}


class Malformed(Exception):
    """The bytes are not a whole protobuf message."""


def refuse_lfs_pointer(head: bytes, name: object) -> None:
    if head.startswith(_LFS_POINTER):
        raise FormatError(f"{name} is a Git LFS pointer, not the data itself; fetch that with `git lfs pull`")


def fields(message: memoryview) -> Iterator[tuple[int, memoryview, memoryview | None]]:
    """Each field's number, all of its bytes, and its payload if it is delimited by length."""
    end = 0
    while (start := end) < len(message):
        key, end = read_varint(message, start)
        number, kind, payload = key >> 3, key & 7, None
        if kind == DELIMITED:
            length, end = read_varint(message, end)
            payload, end = message[end : end + length], end + length
        elif kind == _VARINT:
            _, end = read_varint(message, end)
        elif kind in _FIXED_WIDTHS:
            end += _FIXED_WIDTHS[kind]
        else:
            raise Malformed
        if end > len(message) or not number:
            raise Malformed
        yield number, message[start:end], payload


def read_varint(data: memoryview, position: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, position + count + 1
    raise Malformed
