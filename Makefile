PYTHON ?= python3
VENV ?= .venv

.PHONY: demo test test-ros lint clean-kernels

demo: $(VENV)/.installed
	$(VENV)/bin/mer-tracker demo --out demo

test: $(VENV)/.installed-dev
	$(VENV)/bin/pytest

test-ros:
	bash test/ros/run.sh

lint: $(VENV)/.installed-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

clean-kernels:
	find mer_tracker_ros -name '*.nb[ic]' -delete

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	touch $(VENV)/COLCON_IGNORE
	$(VENV)/bin/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(VENV)/bin/pip install --quiet --editable '.[dev,train]' torch==2.13.0
	touch $@
