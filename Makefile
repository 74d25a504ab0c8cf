PYTHON ?= python3
BIN = .venv/bin

run: .venv/.run
	$(BIN)/stn app

test: .venv/.dev
	$(BIN)/pytest -n 2 --dist loadfile

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/.dev
	$(BIN)/python -m benchmarks

records: .venv/.run
	$(BIN)/python -m scripts.records
	$(BIN)/python -m scripts.attack_records
	$(BIN)/python -m scripts.attack_checks

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -e .
	touch $@

# Browser tests use $CHROMIUM or the chromium on PATH, and otherwise Playwright's own.
.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --no-compile -e ".[dev]"
	test -n "$$CHROMIUM" || command -v chromium || $(BIN)/playwright install chromium
	touch $@ .venv/.run

.PHONY: run test lint benchmark records
