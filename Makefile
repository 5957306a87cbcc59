# Needs only Python 3.11+ and make. Everything is installed inside this folder, at the locked versions.
PYTHON ?= python3
UV := .tools/bin/uv
BIN := .venv/bin

.PHONY: install demo test lint bench faults lock

install: .venv/compiled

demo: .venv/compiled
	$(BIN)/calibwatch demo $(ARGS)

# In the order of their names, the files that mostly wait run beside those that compute, and not last.
test: .venv/installed-dev .venv/compiled
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 3 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict

bench: .venv/installed-dev .venv/compiled
	$(BIN)/python -m benchmarks.service $(ARGS)

faults: .venv/installed-dev .venv/compiled
	KILLS=100 $(BIN)/pytest -q -n 2 tests/faults

lock: $(UV)
	$(UV) pip compile -q --universal --python-version 3.11 --generate-hashes --custom-compile-command 'make lock' \
		pyproject.toml --extra kafka -o requirements.lock
	$(UV) pip compile -q --universal --python-version 3.11 --custom-compile-command 'make lock' \
		pyproject.toml --group dev -c requirements.lock --no-annotate -o requirements-dev.lock

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install -q uv==0.14.0

.venv/installed: pyproject.toml requirements.lock | $(UV)
	$(UV) venv -q --allow-existing --python $(PYTHON) .venv
	$(UV) pip install -q --python .venv -r requirements.lock
	$(UV) pip install -q --python .venv --no-deps -e .
	touch $@

.venv/compiled: .venv/installed $(shell find calib_core service -name '*.py')
	@find calib_core service -name '*.nb[ic]' -delete
	@PYTHONDONTWRITEBYTECODE= $(BIN)/python -c \
		'import calibwatch.cli, calibwatch.server, calibwatch.worker.warm_up as w; w.warm_up(print); w.warm_up_offsets()'
	@touch $@

.venv/installed-dev: .venv/installed requirements-dev.lock
	$(UV) pip install -q --python .venv -r requirements-dev.lock
	touch $@
