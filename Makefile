PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: demo test

demo: $(VENV)/.has-kinshap
	$(BIN)/kinshap demo

test: $(VENV)/.has-test-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q -n auto --dist loadfile

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-kinshap: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.has-test-tools: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --editable ".[test]"
	touch $@ $(VENV)/.has-kinshap
