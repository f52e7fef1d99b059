# Each target sets up .venv first if it has to.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/installed

.PHONY: demo test lint

demo: $(READY)
	$(BIN)/refluid run examples/tagger.py

test: $(READY)
	$(BIN)/pytest -q

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev,examples]"
	touch $@
