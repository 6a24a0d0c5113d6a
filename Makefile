PYTHON ?= python3
BIN := .venv/bin
PACKAGES := $(shell find app evaluation training flows stages models methods inputs storage_schema -type d ! -name __pycache__)

.PHONY: install demo test newest lint benchmark constraints

install: .venv/linked

demo: install
	$(BIN)/surgtwin demo demo-study

# Two processes at once. Their idle threads must sleep, or they would spin on each other's cores.
test: install
	OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest --numprocesses 2 --dist loadgroup

# What a plain `pip install` would get, where the tests run on constraints.txt. It needs micromamba.
newest:
	.ci/newest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: install
	$(BIN)/python benchmarks/decoding.py
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/accuracy.py
	$(BIN)/python benchmarks/commands.py
	$(BIN)/python benchmarks/fleet.py
	$(BIN)/python benchmarks/paper_size.py
	$(BIN)/python benchmarks/twin.py
	$(BIN)/python benchmarks/phases.py
	$(BIN)/python benchmarks/explanations.py
	$(BIN)/python benchmarks/robustness.py
	$(BIN)/python benchmarks/redaction.py
	$(BIN)/python benchmarks/review.py
	$(BIN)/python benchmarks/labelling.py
	$(BIN)/python benchmarks/bundle.py
	$(BIN)/python benchmarks/fuzz.py

# Pins the versions that are installed in .venv.
constraints:
	$(BIN)/pip freeze --exclude-editable > constraints.txt

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "surgtwin needs Python 3.11 or newer: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# mypy and import-linter find the package only in a strict editable install. That is a tree of links,
# so it is made again whenever a source folder gains or loses a file.
.venv/linked: .venv/installed $(PACKAGES)
	$(BIN)/pip install -qq --no-deps --editable . --config-settings editable_mode=strict
	touch $@
