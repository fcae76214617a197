PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

OLDEST := .venv-oldest
# Seeded training differs between releases.
TORCH := torch==2.13.0

.PHONY: demo test test-oldest

demo: $(VENV)/.has-kinshap
	$(BIN)/kinshap demo

test: $(VENV)/.has-test-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q -n auto --dist loadfile

test-oldest:
	$(PYTHON) -m venv --clear $(OLDEST)
	$(PYTHON) .ci/oldest.py > $(OLDEST)/constraints.txt
	$(OLDEST)/bin/pip install --quiet --constraint $(OLDEST)/constraints.txt --editable ".[test]" lifelines
	$(OLDEST)/bin/pytest -q -n auto --dist loadfile

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-kinshap: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.has-test-tools: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --editable ".[lint,test]" $(TORCH)
	touch $@ $(VENV)/.has-kinshap
