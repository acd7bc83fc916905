# `make demo` and `make test` make their own environment. To pin a package: make demo PINS="torch==2.11.0"
PYTHON ?= $(or $(shell command -v python$$(cat .python-version)),python3)
VENV ?= .venv
PINS ?=
BIN := $(VENV)/bin

# Modules are compiled on their first import, not by pip. Without a cache, every process would do it again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint studies

demo: $(VENV)/.installed
	$(BIN)/hepgof demo

test: $(VENV)/.installed
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# About 40 minutes of one core.
studies: $(VENV)/.installed
	$(BIN)/python -m benchmarks.false_alarms

$(VENV)/.installed: pyproject.toml .python-version
	$(PYTHON) -m venv --clear $(VENV)
	$(BIN)/pip install -q --no-compile $(PINS) -e ".[dev]"
	touch $@
