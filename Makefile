PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv

.PHONY: setup demo check test test-python lint lint-platforms bench soak reference screenshots lock

setup: .venv/installed

$(UV):
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

.venv/installed: pyproject.toml requirements.lock | $(UV)
	$(UV) pip install --quiet --python .venv --compile-bytecode -r requirements.lock -e .
	@touch $@

demo: setup
	cd examples/demo && ../../$(BIN)/trialkit run

check: lint
	$(BIN)/pytest -n auto --dist loadgroup -m "not slow"

test: setup
	@$(BIN)/python -m compileall -q src
	$(BIN)/pytest -n auto --dist loadgroup

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Sandboxes do not run on Windows, so errors in their package are not reported for it.
lint-platforms: setup
	$(BIN)/mypy --platform darwin --cache-dir .mypy_cache/darwin
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32 --exclude src/trialkit/sandbox/ --follow-imports silent

# Runs the fast tests on another Python, in a small environment. As in: make test-python OTHER_PYTHON=python3.15
test-python: | $(UV)
	$(UV) venv --quiet --allow-existing --python $(OTHER_PYTHON) .tools/other-python
	$(UV) pip install --quiet --python .tools/other-python -c requirements.lock --group fast-tests -e .
	.tools/other-python/bin/pytest -p no:cacheprovider -q -m "not slow" \
		--ignore tests/conformance --ignore tests/api/test_notebooks.py

bench: setup
	$(BIN)/python -m bench $(BENCH)

# As in: make soak SOAK="--seed 7 --kills 20 --only runner"
soak: setup
	PYTHONPATH=tests $(BIN)/python -m faults.soak $(SOAK)

reference: setup
	$(BIN)/python docs/make_reference.py

screenshots: setup
	$(BIN)/python docs/images/make.py

# Pins alone, with no download addresses, so that the lock works with any index.
lock: | $(UV)
	$(UV) pip compile --quiet --universal --python-version 3.11 --all-extras --group dev --no-header --no-annotate \
		pyproject.toml -o requirements.lock
