PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint benchmark peers

demo: .venv/installed
	$(BIN)/hsmm-jax demo --out demo/hsmm
	$(BIN)/mrss-jax demo --out demo/mrss

test: .venv/installed
	$(BIN)/pytest -q -n 2

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

benchmark: .venv/installed
	$(BIN)/python -m benchmarks

# R with mhsmm, TMB and lme4, for the benchmark and one experiment. Needs micromamba.
peers:
	micromamba create --yes --prefix $(CURDIR)/.peers --channel conda-forge r-mhsmm r-tmb r-lme4 r-rcppeigen r-jsonlite

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
