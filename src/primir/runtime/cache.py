"""The disk cache of compiled code. A bad entry, or a folder that cannot be used, is a miss."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import sys
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from primir.atomic import replacing
from primir.backends.cpu.machine import host

MAX_BYTES = 1 << 28
# The packages between a graph and its code.
_COMPILER = ("shape", "ir", "rewrite", "ops", "transforms", "kernels", "backends", "runtime")
_SUFFIX = ".code"
_DIGEST_BYTES = hashlib.sha256().digest_size

Entry = tuple[Any, bytes]
"""A manifest of JSON values, and object code."""


def cache_key(*parts: object) -> str:
    return hashlib.sha256(json.dumps([_compiler_identity(), *map(str, parts)]).encode()).hexdigest()


@cache
def _compiler_identity() -> str:
    return f"{host().identity} {sys.version} {np.__version__} {source_checksum(*_COMPILER)}"


def source_checksum(*packages: str) -> str:
    """Of the code and the records in these packages of primir."""
    digest, root = hashlib.sha256(), Path(__file__).parents[1]
    for folder, _, names in sorted(entry for package in packages for entry in os.walk(root / package)):
        for name in sorted(name for name in names if name.endswith((".py", ".yaml"))):
            with open(os.path.join(folder, name), "rb", buffering=0) as file:
                digest.update(file.read())
    return digest.hexdigest()


def _folder() -> Path:
    """Code that is loaded from here runs, so nobody else may be able to write here."""
    root = os.environ.get("PRIMIR_CACHE_DIR") or platformdirs.user_cache_dir("primir")
    folder = Path(root, f"code-{os.getuid()}")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.stat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise PermissionError(folder)
    return folder


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def read_entry(key: str) -> Entry | None:
    with contextlib.suppress(OSError):
        path = _folder() / (key + _SUFFIX)
        data = path.read_bytes()
        if data[:_DIGEST_BYTES] == _checksum(key, data[_DIGEST_BYTES:]):
            with contextlib.suppress(OSError):
                path.touch()
            manifest, _, code = data[_DIGEST_BYTES:].partition(b"\n")
            return json.loads(manifest), code
    return None


def write_entry(key: str, entry: Entry) -> None:
    payload = json.dumps(entry[0]).encode() + b"\n" + entry[1]
    with contextlib.suppress(OSError):
        folder = _folder()
        with replacing(folder / (key + _SUFFIX), durable=False) as file:
            file.write(_checksum(key, payload) + payload)
        # Listing the folder costs more than a small compile, so only some writes do it.
        if key.startswith("0") or len(payload) > MAX_BYTES >> 8:
            trim(folder)


def trim(folder: Path) -> None:
    """Deletes the entries that were used longest ago, until the rest fit."""
    total = 0
    for entry in sorted(os.scandir(folder), key=lambda entry: -entry.stat().st_mtime):
        total += entry.stat().st_size
        if total > MAX_BYTES:
            os.unlink(entry.path)
