# Each target makes its own environment, so Python 3.11 or later is all that they need.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test lint benchmark

demo: .venv/has-package
	mkdir -p build/demo
	$(BIN)/python examples/make_houses.py build/demo
	$(BIN)/downslope fit build/demo/houses.csv --target price --out build/demo/houses.model \
		--report build/demo/houses.html
	$(BIN)/downslope predict build/demo/houses.model build/demo/new.csv --out build/demo/scored.csv
	head -n 4 build/demo/scored.csv

test: .venv/has-test
	$(BIN)/python -m pytest -q --numprocesses auto --maxprocesses 4 --dist worksteal

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports

benchmark: .venv/has-test
	$(BIN)/python benchmarks/run.py $(WORKLOADS)

.venv/has-package: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

.venv/has-%: .venv/has-package
	$(INSTALL) '.[$*]'
	touch $@
