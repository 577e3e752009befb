"""The disk cache of compiled code: whatever state it is in, results are right."""

import os
from unittest import mock

import numpy as np
import pytest

import primir as pr
from primir.runtime import cache, compiler
from primir.runtime.support import support
from tests.semantics.processes import result_of, start

X = np.arange(5.0)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    support()
    monkeypatch.setenv("PRIMIR_CACHE_DIR", str(tmp_path))
    return tmp_path


def compiles(scale=3):
    """Whether a new function has to go through LLVM. Its result is right either way."""
    with (
        mock.patch.object(compiler, "compile_object", wraps=compiler.compile_object) as spy,
        mock.patch.object(compiler, "_loaded", {}),
    ):
        assert np.array_equal(pr.jit(lambda x: x * scale + 0.5)(X), X * scale + 0.5)
    return spy.called


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_an_entry_is_private_and_serves_the_same_program_alone(folder):
    assert [compiles(), compiles(), compiles(4), compiles(4)] == [True, False, True, False]
    assert not any(path.stat().st_mode & 0o077 for path in folder.iterdir())


def test_a_damaged_entry_is_a_miss_and_is_written_again(folder):
    compiles()
    (entry,) = entries(folder)
    whole = entry.read_bytes()
    compiles(4)
    (other,) = set(entries(folder)) - {entry}
    flipped = whole[:-200] + bytes([whole[-200] ^ 1]) + whole[-199:]
    for damaged in (b"", whole[:20], whole[: len(whole) // 2], flipped, other.read_bytes()):
        entry.write_bytes(damaged)
        assert compiles()
    assert not compiles()


def test_a_folder_that_cannot_be_written_is_a_miss(folder, monkeypatch):
    (folder / "file").touch()
    monkeypatch.setenv("PRIMIR_CACHE_DIR", str(folder / "file" / "cache"))
    assert compiles() and compiles()


def test_a_folder_that_others_may_write_is_not_read(folder):
    compiles()
    entries(folder)[0].parent.chmod(0o777)
    assert compiles()


def test_the_key_covers_the_processor(folder, monkeypatch):
    key, other = cache.cache_key("program"), cache.host()._replace(cpu="other")
    monkeypatch.setattr(cache, "host", lambda: other)
    monkeypatch.setattr(cache, "_compiler_identity", cache._compiler_identity.__wrapped__)
    assert cache.cache_key("program") != key


def test_the_oldest_entries_go_when_the_cache_is_full(folder, monkeypatch):
    compiles()
    (old,) = entries(folder)
    os.utime(old, (0, 0))
    monkeypatch.setattr(cache, "MAX_BYTES", old.stat().st_size * 3 // 2)
    compiles(4)
    assert len(entries(folder)) == 1 and not old.exists()


def results():
    return [pr.jit(lambda x, scale=scale: pr.sum(x) * scale)(X).item() for scale in range(5)]


def test_four_processes_share_a_cold_cache(folder):
    processes = [start(results) for _ in range(4)]
    assert list(map(result_of, processes)) == [[0, 10, 20, 30, 40]] * 4
    assert len(entries(folder)) == 6
