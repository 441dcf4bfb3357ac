PYTHON ?= python3
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

# Named by content, so that a change of pins installs again and a fresh checkout of the same pins does not.
INSTALLED := .venv/installed-$(shell cat pyproject.toml constraints.txt | cksum | cut -d' ' -f1)

.PHONY: demo test test-install lint bench pin

demo: $(INSTALLED)
	$(BIN)/python examples/demo.py

test: lint
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest --numprocesses 2 --dist loadgroup $(ARGS)

test-install: $(INSTALLED)
	$(BIN)/pytest -rP tests/install/first_use.py $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED)
	$(BIN)/python -m compileall -q src
	$(BIN)/python -m bench $(ARGS)

pin:
	$(BIN)/pip freeze --exclude podbay > constraints.txt

$(INSTALLED):
	@# Debian and Ubuntu ship Python without the part that makes virtual environments.
	$(PYTHON) -c 'import ensurepip' 2>/dev/null || { $(SUDO) apt-get update && $(SUDO) apt-get install -y python3-venv; }
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

-include make/*.mk
