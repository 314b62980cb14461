PYTHON ?= python3
BIN := .venv/bin

# The checkout keeps its own data, apart from an installed Countersign's.
export COUNTERSIGN_DATA_DIR ?= $(CURDIR)/.data

.PHONY: run test test-postgres test-slow test-conformance test-clients test-packaging lint bench bench-pages requirements

run: .venv/base.installed
	$(BIN)/countersign serve --demo

# Each file stays in one process, with its fixtures.
test: .venv/dev.installed
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder -m "not packaging and not slow and not conformance and not clients" \
		--ignore tests/test_on_postgres.py

test-postgres: .venv/dev.installed
	$(BIN)/pytest tests/test_on_postgres.py

test-slow: .venv/dev.installed
	$(BIN)/pytest -m slow

test-conformance: .venv/dev.installed
	$(BIN)/pytest -m conformance --capture=tee-sys tests/end_to_end/mcp/conformance

test-clients: .venv/dev.installed
	$(BIN)/pytest -m clients tests/end_to_end/dashboard/test_clients.py

test-packaging: .venv/dev.installed
	$(BIN)/pytest -m packaging

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/dev.installed
	$(BIN)/python -m tests.bench $(BENCH_ARGS)

bench-pages: .venv/dev.installed
	$(BIN)/python -m tests.bench.pages $(BENCH_ARGS)

# Needs uv.
requirements:
	uv pip compile -q --universal --upgrade --python-version 3.15 --no-header pyproject.toml -o requirements/base.txt
	uv pip compile -q --universal --upgrade --python-version 3.15 --no-header --no-annotate pyproject.toml \
		--extra dev -c requirements/base.txt -o requirements/dev.txt

.venv/pyvenv.cfg: .python-version
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 15) or sys.exit( \
		"Countersign needs Python 3.15 or later. Name one, as in: make run PYTHON=python3.15")'
	$(PYTHON) -m venv --clear .venv

.venv/%.installed: requirements/%.txt pyproject.toml .venv/pyvenv.cfg
	$(BIN)/python -m pip install --quiet -r $<
	$(BIN)/python -m pip install --quiet --no-deps --editable .
	touch $@
