# Each target sets up .venv by itself. Only make and the Python in .python-version are needed.
PYTHON ?= $(if $(filter Windows_NT,$(OS)),py -,python)3.14
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: demo test lint

demo: .venv/has-snugfit
	$(BIN)/snugfit demo

# The tests start hundreds of processes, which would each compile the source if Python may not cache it.
test: lint
	$(BIN)/python -m compileall -q pipeline storage
	$(BIN)/python -m pytest -n 2 --dist loadfile

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers 2
	$(BIN)/lint-imports --no-cache
	$(BIN)/python .ci/check_layout.py

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/has-snugfit: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

# uv resolves and installs the many test dependencies in seconds.
.venv/has-dev: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv --editable ".[dev]"
	touch $@
