import ast
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import primir as pr
from tools.generate_reference import ROOT, generated


def test_the_stubs_and_the_op_reference_are_current():
    # In a process of its own, since the kernel dialect and the extras declare more ops as they load.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        files = pool.submit(generated).result()
    stale = [path.name for path, text in files.items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "run python tools/generate_reference.py"


def test_the_stub_declares_every_public_name():
    tree = ast.parse(generated()[ROOT / "src" / "primir" / "__init__.pyi"])
    declared = {getattr(node, "name", None) or getattr(node, "id", None) for node in ast.walk(tree)}
    assert declared >= set(pr.__all__)
