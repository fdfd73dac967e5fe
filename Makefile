PYTHON ?= python3
PORT ?= 8000
VENV := .venv
BIN := $(VENV)/bin
UV := uv==0.13.15
COMPILE := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-header --no-annotate
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder
CHROMIUM := $(or $(FAIRWAY_TEST_CHROMIUM),$(shell command -v chromium chromium-browser google-chrome))

# uv installs no bytecode, so with this set every Python that starts would compile Django again.
unexport PYTHONDONTWRITEBYTECODE

# uv is ten times quicker, but only pip reads a site's mirror configuration.
install = $(BIN)/uv pip install --quiet --python $(BIN)/python $(1) || $(BIN)/python -m pip install --quiet $(1)

.PHONY: run test test-slow test-postgres bench chaos lint docs dev lock

run: $(VENV)/.project  ## Serve the demo on 127.0.0.1
	@exec $(BIN)/fairway serve --demo --port $(PORT)

test: dev  ## Run the tests that are not marked slow
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: dev  ## Run the tests that are marked slow
	$(PYTEST) -m slow $(ARGS)

test-postgres: dev  ## Run every test that uses the database, on a throwaway PostgreSQL
	$(PYTEST) --postgres $(ARGS)

bench: dev  ## Measure speed and memory at scale, and write bench.json
	$(BIN)/python -m tests.benchmarks.scale $(ARGS)

chaos: dev  ## Run jobs through 200 faults, and check the invariants
	$(BIN)/python -m tests.end_to_end.chaos $(ARGS)

lint: dev  ## Check style, types, import layers and migrations
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python manage.py makemigrations --check --dry-run --settings tests.settings

docs: dev  ## Regenerate the fields and commands in docs/reference
	DJANGO_SETTINGS_MODULE=tests.settings $(BIN)/python -m docs.generate

dev: $(VENV)/.project $(VENV)/.dev-lock $(if $(CHROMIUM),$(VENV)/.browser-lock)

lock: $(BIN)/uv  ## Pin the dependencies again after a change to pyproject.toml
	$(COMPILE) pyproject.toml -o deploy/runtime.lock
	$(COMPILE) --group dev -c deploy/runtime.lock -o deploy/dev.lock
	$(COMPILE) --group browser -c deploy/runtime.lock -c deploy/dev.lock -o deploy/browser.lock

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Fairway needs Python 3.11 or newer: set PYTHON.")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet $(UV)

$(VENV)/.%-lock: deploy/%.lock | $(BIN)/uv
	@echo "Installing $<"
	@$(call install,--require-hashes -r $<)
	@touch $@

$(VENV)/.project: pyproject.toml $(VENV)/.runtime-lock
	@$(call install,--no-deps --editable .)
	@touch $@
