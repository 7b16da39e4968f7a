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

$(VENV)/.created: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	touch $@

$(VENV)/.installed: $(VENV)/.created
	$(BIN)/pip install --quiet --editable .
	touch $@

# A target of its own, so that with --jobs llama.cpp compiles while torch is unpacked.
$(VENV)/.compiled: $(VENV)/.created
	rm -rf $(VENV)/wheels
	CMAKE_ARGS="-DCMAKE_PROJECT_INCLUDE='$(CURDIR)/tests/llama.cmake' $$CMAKE_ARGS" $(BIN)/pip wheel --quiet --no-deps \
		--wheel-dir $(VENV)/wheels $$(grep -o 'llama-cpp-python==[0-9.]*' pyproject.toml)
	touch $@

$(VENV)/.developing: $(VENV)/.installed $(VENV)/.compiled
	$(BIN)/pip install --quiet $(VENV)/wheels/*.whl --editable ".[dev,gym,llamacpp,mlx,onnx,ray]"
	touch $@
