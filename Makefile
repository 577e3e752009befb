PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test bench

demo: .venv/core.stamp
	$(BIN)/python examples/demo.py

test: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q -n 2

bench: .venv/bench.stamp
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/core.stamp: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/dev.stamp: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[dev]'
	touch $@ .venv/core.stamp

.venv/bench.stamp: .venv/dev.stamp
	$(BIN)/pip install -q -e '.[bench]'
	touch $@
