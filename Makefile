# `make demo`, `make bench`, `make test`, `make lint` and `make docs` each install what they need into .venv first.
# To choose the interpreter of a new .venv: make demo PYTHON=/path/to/python

PYTHON ?= python3 python3.13 python3.12 python3.11 python3.14 python
BIN := .venv/bin

.PHONY: demo bench test test-newest lint docs
.NOTPARALLEL:

demo: .venv/has-doom
	$(BIN)/python -m jaxworld rollout freedoom2/MAP01 --worlds 1024 --steps 64 --resolution 64x64 \
		--out demo.mp4 --overwrite

# A Python that can already import what the benchmark needs keeps its own JAX, which may be built for a card.
bench:
	@for python in $(PYTHON); do \
		if "$$python" -c 'import jaxworld, tyro, vizdoom' 2>/dev/null; then \
			PYTHONPATH=. exec "$$python" benchmarks/device.py; \
		fi; \
	done; \
	$(MAKE) .venv/has-doom $$(nvidia-smi >/dev/null 2>&1 && echo .venv/has-cuda) && exec $(BIN)/python benchmarks/device.py

# Compiling allocates and frees much. With these, glibc keeps that memory, in huge pages, and the tests run sooner.
MALLOC := glibc.malloc.hugetlb=1:glibc.malloc.top_pad=67108864:glibc.malloc.trim_threshold=536870912

test: .venv/has-dev .venv/has-bare-gymnax
	GLIBC_TUNABLES=$(MALLOC) $(BIN)/python -m pytest -n 2 --dist loadfile

# The core's tests with the newest Python and JAX that install. micromamba fetches that Python; without it, name one:
# make test-newest NEWEST_PYTHON=/path/to/python
NEWEST_PYTHON ?= $(lastword $(sort $(notdir $(wildcard $(addsuffix /python3.1[1-9],$(subst :, ,$(PATH)))))))
CORE_TESTS := tests/core/test_world.py tests/core/test_golden.py tests/backend/test_primitives.py

test-newest: .venv-newest/has-tests
	.venv-newest/bin/python -c 'import sys, jax; print("Python", sys.version.split()[0], "and JAX", jax.__version__)'
	.venv-newest/bin/python -m pytest $(CORE_TESTS)

.venv-newest/has-tests: pyproject.toml
	rm -rf .venv-newest
	if command -v micromamba >/dev/null; then \
		micromamba create --quiet --yes --prefix ./.venv-newest --channel conda-forge python pip; \
	else \
		$(NEWEST_PYTHON) -m venv .venv-newest; \
	fi
	.venv-newest/bin/python -m pip install --quiet --no-compile --editable . chex pytest
	@touch $@

lint: .venv/has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/has-dev
	$(BIN)/mkdocs build --quiet --strict

# The `gymnax` extra would put an older Gymnasium under all the other tests. gymnax works without that cap, and of what
# it imports, `dev` lacks only seaborn.
.venv/has-bare-gymnax: .venv/has-dev
	$(BIN)/python -m pip install --quiet --no-compile seaborn
	$(BIN)/python -m pip install --quiet --no-compile --no-deps "gymnax>=1.1,<2"
	@touch $@

# The stem is the name of an extra.
.venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --disable-pip-version-check --no-compile --editable ".[$*]"
	@touch $@

# pip is the last thing that venv writes, so a half-made .venv is made again.
$(BIN)/pip:
	@for python in $(PYTHON); do \
		if "$$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then \
			found=yes; \
			echo "$$python -m venv .venv"; \
			"$$python" -m venv .venv && exit 0; \
		fi; \
	done; \
	if [ -n "$$found" ]; then \
		echo "Python could not make .venv. On Debian or Ubuntu, install python3-venv." >&2; \
	else \
		echo "jaxworld needs Python 3.11 or later, and none of these is one: $(PYTHON)" >&2; \
		echo "Install one, or name it: make demo PYTHON=/path/to/python" >&2; \
	fi; \
	exit 1
