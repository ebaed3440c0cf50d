PYTHON ?= python3
PYTEST_FLAGS ?= -n 2 --dist loadfile
BIN := .venv/bin
INTEROP_BIN := .venv-interop/bin

.PHONY: setup train test test-slow lint reference test-interop test-install bench

setup: .venv/.ready

train: setup
	$(BIN)/python tools/train.py configs/reid_triplet.py

test: setup
	$(BIN)/pytest $(PYTEST_FLAGS) -m 'not slow'

test-slow: setup
	$(BIN)/pytest $(PYTEST_FLAGS) --dist worksteal -m slow

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: setup
	$(BIN)/python tools/write_reference.py

# Two runs, because the core tests fork, which is unsafe once JAX or TensorFlow is imported.
test-interop: .venv-interop/.ready
	$(INTEROP_BIN)/pytest $(PYTEST_FLAGS) tests/interop
	$(INTEROP_BIN)/pytest $(PYTEST_FLAGS) --ignore tests/interop -m 'not slow'

test-install: setup
	PYTHON=$(PYTHON) bash tests/install.sh

bench: .venv-interop/.ready
	$(INTEROP_BIN)/python -m benchmarks

# mmengine asks for opencv-python, which does not import on a server without libGL.
define ensure_opencv
	$(1)/python -c 'import cv2' 2>/dev/null || { \
	  $(1)/pip uninstall -qy opencv-python && $(1)/pip install -q opencv-python-headless; }
endef

.venv/.ready: pyproject.toml setup.py requirements/pins.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c requirements/pins.txt -e '.[dev,photos]'
	$(call ensure_opencv,$(BIN))
	touch $@

# Without the photos extra: mmpretrain's models do not import beside transformers 5.
.venv-interop/.ready: pyproject.toml setup.py requirements/interop.txt
	$(PYTHON) -m venv .venv-interop
	$(INTEROP_BIN)/pip install -q -r requirements/interop.txt -e '.[dev]'
	$(INTEROP_BIN)/pip install -q --no-deps bytesep==0.1.1
	$(call ensure_opencv,$(INTEROP_BIN))
	touch $@
