# Each target sets up .venv first if it has to.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/installed

.PHONY: demo test gpu bench lint docs gaps

demo: $(READY)
	$(BIN)/refluid run examples/tagger.py

test: $(READY)
	$(BIN)/pytest -q

# On a machine with a card: the tests, and then the benchmarks beside PyTorch.
gpu: $(READY)
	$(BIN)/python -c "import paddle.fluid as fluid; fluid.CUDAPlace(0)"
	$(BIN)/pytest -q --device cuda
	mkdir -p build
	DEVICE=cuda $(BIN)/python bench/compare.py --output build/speed-cuda.txt

# Set ORIGINAL to a Python that has paddlepaddle==1.8.5, to time that too, or DEVICE=cuda.
bench: $(READY)
	$(BIN)/pip install --quiet --editable ".[bench]"
	mkdir -p build
	$(BIN)/python bench/compare.py $(if $(ORIGINAL),--original $(ORIGINAL)) --output build/speed.txt
	$(BIN)/python bench/report.py build/speed.txt --chart build/speed.png
	$(BIN)/python bench/scaling.py
	DEVICE=cpu $(BIN)/python bench/workers.py

# Writes docs/coverage.md, and the API reference as build/api/index.html.
docs: $(READY)
	$(BIN)/python docs/make_coverage.py
	$(BIN)/python docs/make_api.py

# Writes the list of 1.8.5's names that refluid lacks, for `refluid check`. It needs ORIGINAL.
gaps: $(READY)
	$(BIN)/python packaging/make_gaps.py $(ORIGINAL)

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev,examples]"
	touch $@
