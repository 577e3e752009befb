"""The report, in Chromium."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import primir as pr

FLAGS = ["disable-gpu", "disable-quic", "no-first-run", "disable-background-networking"]
FLAGS += ["disable-component-update", "disable-sync"]
W, X = np.eye(8, dtype=np.float32), np.ones((16, 8), np.float32)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[f"--{flag}" for flag in FLAGS])


@pytest.fixture
def show(browser, tmp_path):
    """Opens the report of a call. The page must load nothing else, and raise nothing."""
    page, faults = browser.new_page(viewport={"width": 1400, "height": 900}, offline=True), []
    path = tmp_path / "report.html"
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))

    def show(function, *args):
        page.goto(pr.report(function, *args, path=path).as_uri())
        return page

    yield show
    page.close()
    assert faults == []


def loss(w, x):
    hidden = x @ w
    chances = pr.nn.softmax(hidden, axis=-1)
    return pr.sum(chances * x)


def row(page, level, text):
    return page.locator(f"#{level} .row", has_text=text).first


def linked(page, level):
    return page.locator(f"#{level} .row.linked .name").all_text_contents()


def test_a_click_links_lines_ops_primitives_and_kernels(show):
    page = show(pr.value_and_grad(loss), W, X)
    page.check("#linked")
    row(page, "lines", "softmax").click()
    assert linked(page, "ops") == ["softmax", "softmax_grad"]
    assert {"max", "exp"} <= set(linked(page, "primitives")) and "matmul" not in linked(page, "primitives")
    assert linked(page, "kernels")

    row(page, "primitives", "exp").click()
    assert linked(page, "ops") == ["softmax"] and len(linked(page, "kernels")) == 1
    assert linked(page, "lines") == ["    chances = pr.nn.softmax(hidden, axis=-1)"]
    expect(page.locator("#details")).to_contain_text(f"py:{loss.__code__.co_firstlineno + 2} > softmax")

    page.keyboard.press("Escape")
    assert linked(page, "ops") == []
    row(page, "kernels", "matmul").click()
    assert "    hidden = x @ w" in linked(page, "lines")
    expect(page.locator("#details")).to_contain_text("GFLOP/s")


def test_the_graph_the_filter_and_the_keyboard(show):
    page = show(loss, W, X)
    page.click("button[data-level=ops]")
    assert (page.locator("svg g").count(), page.locator("svg path").count()) == (4, 3)
    page.locator("svg g", has_text="softmax").click()
    assert linked(page, "ops") == ["softmax"]
    page.locator("#ops .list").press("ArrowDown")
    assert linked(page, "ops") == ["multiply"]
    page.fill("#search", "SOFT")
    assert page.locator("#ops .name").all_text_contents() == ["softmax"]


def test_hostile_names_stay_text(show, tmp_path):
    name = "</script><img src=x onerror=console.log(1)>{{ 7 * 7 }}<!--<script> \u2028 名"
    (tmp_path / "private.txt").write_text("a secret")

    def function(inputs):
        with pr.guard(origin=name, comp_op_name=name):
            y = inputs[name] * np.ones(8)
        with pr.guard(origin=f"{tmp_path / 'private.txt'}:1"):
            y = pr.exp(y)
        with pr.guard(origin="\ud800\0.py:1"):
            return y + y

    function.__name__ = name
    page = show(function, {name: X})
    page.locator("#lines .row").first.click()
    assert linked(page, "lines") == [name] and page.text_content("h1") == name
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
    assert "a secret" not in page.content()


def test_sizes_are_the_calls_and_a_shared_number_links_nothing(show):
    def twice(x):
        first = pr.sort(x * 3)
        return first * 3

    page = show(pr.jit(twice, shapes={"x": "n, 8"}), X)
    assert set(page.locator("#ops .type").all_text_contents()) <= {"float32[16, 8]", "int64[16, 8]"}
    page.locator("#kernels .row").last.click()
    assert "        return first * 3" in linked(page, "lines")
    assert "broadcast_to" not in linked(page, "ops")


def test_a_program_that_computes_nothing(show):
    assert show(lambda x: (), X).text_content("#kernels .count") == "0"


def test_ten_thousand_ops_keep_the_page_small(show):
    def chain(x):
        for _ in range(5000):
            x = x * x + x
        return pr.nn.softmax(x, axis=0)

    page = show(chain, X[0] * 0)
    assert page.text_content("#ops .count") == "10,001"
    page.click("button[data-level=primitives]")
    row(page, "lines", "softmax").click()
    assert linked(page, "ops") == ["softmax"] and "exp" in linked(page, "primitives")
    expect(page.locator("svg g.linked", has_text="exp").first).to_be_attached()
    row(page, "lines", "x * x + x").click()
    assert page.text_content("#ops .count") == "10,000 of 10,001"
    assert page.locator("*").count() < 2500
