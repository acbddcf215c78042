PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/pytest -n 2 --dist loadgroup

.PHONY: bench demo faults lint test test-flows test-slow test-all docs

demo: $(VENV)/.demo
	$(BIN)/podgate demo

docs: $(VENV)/.dev
	page=$$($(BIN)/python tools/reference) && printf '%s\n' "$$page" > docs/reference.md

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(PYTEST) -m "not slow and not served and not faults"

test-flows: $(VENV)/.dev
	$(PYTEST) -m "served and not slow"

test-slow: $(VENV)/.dev
	$(PYTEST) -m slow

test-all: test test-flows test-slow

faults: $(VENV)/.dev
	PYTHONPATH=tests $(BIN)/python -m faults.sweep $(FAULTS)
	$(if $(FAULTS),,$(PYTEST) -m faults)

bench: $(VENV)/.dev
	for name in fleet server commands retire data training; do $(BIN)/python benchmarks/$$name.py || exit; done

# Debian's python3 comes without ensurepip, and installing that needs root, so fall back on the pip that is there.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "podgate needs Python 3.11 or later. Name one: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv $(VENV) || { $(PYTHON) -m venv --without-pip $(VENV) && $(PYTHON) -m pip --python $(BIN)/python install pip; }

$(VENV)/.demo $(VENV)/.dev: $(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e ".[$*]"
	touch $@
