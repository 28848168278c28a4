# Every target creates the environment that it needs. Choose another Python with `make PYTHON=python3.12`.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint validate benchmark docs manual

demo: $(VENV)/installed
	$(BIN)/hepfit demo --out hepfit-demo

test: $(VENV)/installed-test
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 8

validate: $(VENV)/installed-test
	$(BIN)/python -m pytest -m validation

benchmark: $(VENV)/installed-benchmark
	$(BIN)/python tests/benchmarks

docs: $(VENV)/installed-docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --doctree-dir build/doctrees docs build/site
	@echo "Open build/site/index.html"

manual: $(VENV)/installed-test
	cd tests && $(abspath $(BIN))/python -m manual

lint: $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "hepfit needs Python 3.11 or newer: try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	@touch $@

$(VENV)/installed-%: $(VENV)/installed
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@
