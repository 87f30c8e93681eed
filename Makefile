# Needs make, and uv or any Python 3. uv provides the interpreter that .python-version names.
PYTHON ?= python3
UV ?= $(or $(shell command -v uv),.uv/bin/uv)
BIN := .venv/bin

.PHONY: install demo test lint migration

install: .venv/installed

.uv/bin/uv:
	@$(PYTHON) -m venv .uv >&2
	@.uv/bin/python -m pip install --quiet uv >&2

.venv/installed: .python-version pyproject.toml uv.lock | $(filter .uv/bin/uv,$(UV))
	@echo 'Setting up .venv, which takes a minute or two the first time.' >&2
	@$(UV) sync --frozen >&2
	@touch $@

demo: install
	@$(BIN)/tuskmate demo

test: install
	$(BIN)/pytest --numprocesses 4 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# After changing a table: make migration REVISION=0008 NAME="What changed"
migration: install
	$(BIN)/python migrations/new.py "$(REVISION)" "$(NAME)"
