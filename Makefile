# ONNX Runtime and Ray, which the tests need, have no builds for a later one yet.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint benchmark

demo: $(VENV)/.installed
	$(BIN)/cgttrl adapt demo --epochs 2 --out runs/demo
	$(BIN)/cgttrl bench demo --run runs/demo --out runs/demo-bench

# The kernels' tests get every core. The rest run side by side, where thread pools would only fight.
test: $(VENV)/.developing
	$(BIN)/pytest tests/runtime/test_torch.py
	OMP_NUM_THREADS=1 NUMBA_NUM_THREADS=1 $(BIN)/pytest --ignore tests/runtime/test_torch.py \
		--numprocesses auto --maxprocesses 4 --dist loadfile

lint: $(VENV)/.developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable ".[benchmarks]"
	$(BIN)/python benchmarks/versus_trl.py $(ARGS)

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

# This compiles llama.cpp, without its image models.
$(VENV)/.developing: $(VENV)/.installed
	CMAKE_ARGS="-DLLAVA_BUILD=OFF $$CMAKE_ARGS" $(BIN)/pip install --quiet --editable ".[dev,gym,llamacpp,mlx,onnx,ray]"
	touch $@
