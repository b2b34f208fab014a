PYTHON ?= $(or $(shell command -v python$$(cat .python-version)),python3)
VENV ?= .venv

.PHONY: demo test test-ros lint

demo: $(VENV)/.installed
	$(VENV)/bin/mer-tracker demo --out demo

test: $(VENV)/.installed-dev
	$(VENV)/bin/pytest

test-ros:
	PYTHON=$(PYTHON) bash test/ros/run.sh

lint: $(VENV)/.installed-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	touch $(VENV)/COLCON_IGNORE
	$(VENV)/bin/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(VENV)/bin/pip install --quiet --editable '.[dev,train]'
	touch $@
