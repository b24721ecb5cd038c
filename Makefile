# Needs only make and Python 3.11 or newer. Everything else is installed into $(VENV).

VENV ?= .venv
BIN := $(VENV)/bin

IS_RECENT := import sys; sys.exit(sys.version_info < (3, 11))
CANDIDATES := python3 python3.13 python3.12 python3.11 python3.14 python
PYTHON ?= $(shell for each in $(CANDIDATES); do $$each -c '$(IS_RECENT)' 2>/dev/null && echo $$each && break; done)

.PHONY: demo test lint chaos bench

demo: $(VENV)/.installed
	@$(BIN)/ripstop demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest -n 2

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Both need PostgreSQL and Redis installed, and chaos PgBouncer too. They take options: make chaos ARGS="--setup standby"
chaos: $(VENV)/.installed
	$(BIN)/python -m benchmarks.chaos $(ARGS)

bench: $(VENV)/.installed-bench
	$(BIN)/python -m benchmarks.speed $(ARGS)

# pip is the last thing that venv makes, so a half-made environment is made again.
$(BIN)/pip:
	@'$(PYTHON)' -c '$(IS_RECENT)' 2>/dev/null || { \
	  echo "ripstop needs Python 3.11 or newer. Install it, or name it: make PYTHON=/path/to/python3" >&2; exit 1; }
	@'$(PYTHON)' -c 'import ensurepip, venv' 2>/dev/null || { \
	  echo "$(PYTHON) cannot make a virtual environment. On Debian or Ubuntu: apt install python3-venv" >&2; exit 1; }
	'$(PYTHON)' -m venv $(VENV)

# Most of the dependencies' modules are never imported, so each is compiled on first use, and kept.
unexport PYTHONDONTWRITEBYTECODE
INSTALL := $(BIN)/python -m pip install -qq --disable-pip-version-check --no-compile --editable

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	@echo "Installing ripstop into $(VENV). The first time takes about a minute."
	@$(INSTALL) .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	@echo "Installing ripstop and its development tools into $(VENV)."
	@$(INSTALL) '.[dev]'
	@touch $@ $(VENV)/.installed

$(VENV)/.installed-bench: pyproject.toml | $(BIN)/pip
	@echo "Installing ripstop and the engines that it is measured against into $(VENV)."
	@$(INSTALL) '.[bench]'
	@touch $@ $(VENV)/.installed
