PYTHON ?= python3
BIN := .venv/bin

BIOME := .venv/js/node_modules/.bin/biome

.PHONY: setup demo test test-minio lint versions bench chaos chromium

setup: .venv/.dev

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.demo: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet -c constraints.txt -e '.[torch,plot,ui]' tensorboard
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@ .venv/.demo

.venv/.bench: .venv/.dev
	$(BIN)/pip install --quiet -c constraints.txt -e '.[bench]'
	touch $@

$(BIOME): | $(BIN)/python
	npm install --silent --prefix .venv/js --no-package-lock --no-audit @biomejs/biome@2.6.12

# The viewer's tests drive it. Where there is no apt-get, put a Chromium or Chrome on the PATH.
chromium:
	@command -v chromium || command -v google-chrome || { \
	    sudo=$$([ "$$(id -u)" = 0 ] || echo sudo); \
	    $$sudo apt-get update -qq && \
	    $$sudo env DEBIAN_FRONTEND=noninteractive \
	        apt-get install -qq --no-install-recommends chromium fonts-dejavu-core; }

demo: .venv/.demo
	PATH="$(CURDIR)/$(BIN):$$PATH" sh examples/demo.sh

# Many tests wait for a process or a server, so it takes four workers to keep two cores busy.
test: .venv/.dev chromium
	$(BIN)/pytest -n 4 --dist worksteal

.venv/minio/bin/minio: | $(BIN)/python
	micromamba create --quiet --yes --prefix $(CURDIR)/.venv/minio --channel conda-forge minio-server

# The tests of buckets, which start this server in the place of moto's.
test-minio: .venv/.dev .venv/minio/bin/minio
	TEST_S3_SERVER=$(CURDIR)/.venv/minio/bin/minio $(BIN)/pytest -n 2 --dist worksteal tests/bucket

lint: .venv/.dev $(BIOME)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIOME) ci --error-on-warnings

# Makes its own venvs. PYTHONS names further interpreters, as in PYTHONS="python3.13 python3.14".
versions:
	$(PYTHON) tests/versions/check.py $(PYTHONS)

bench: .venv/.bench chromium
	$(BIN)/python -m benchmarks $(ARGS)

chaos: .venv/.dev
	$(BIN)/python tests/chaos/harness.py $(ARGS)
