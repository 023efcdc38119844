PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test lint versions bench chaos

setup: .venv/.dev

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.demo: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet -c constraints.txt -e '.[torch,plot]' tensorboard
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@ .venv/.demo

demo: .venv/.demo
	PATH="$(CURDIR)/$(BIN):$$PATH" sh examples/demo.sh

test: .venv/.dev
	$(BIN)/pytest -n 2 --dist worksteal

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Makes its own venvs. PYTHONS names further interpreters, as in PYTHONS="python3.13 python3.14".
versions:
	$(PYTHON) tests/versions/check.py $(PYTHONS)

bench: .venv/.dev
	$(BIN)/python -m benchmarks $(ARGS)

chaos: .venv/.dev
	$(BIN)/python tests/chaos/harness.py $(ARGS)
