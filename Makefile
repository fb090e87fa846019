PYTHON ?= python3
VENV ?= .venv
export PATH := $(abspath $(VENV))/bin:$(PATH)

# The tests run as several processes, which would otherwise fight over the cores.
ONE_THREAD = OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1

.PHONY: demo test lint export experiments benchmark

demo: $(VENV)/package  ## Complete corrupted digits with four losses
	kernelthesis digits

test: lint  ## Lint, then run the tests and the notebooks
	$(ONE_THREAD) pytest -q -n auto
	$(ONE_THREAD) nbdev-test

lint: $(VENV)/tools
	ruff check .
	ruff format --check .
	mypy

export: $(VENV)/tools  ## Regenerate the package from the notebooks
	ruff format nbs
	nbdev-export
	nbdev-clean

experiments: $(VENV)/tools  ## Rerun every notebook, long cells included, and store the outputs
	nbdev-test --flags long --save --n-workers 0
	nbdev-clean

benchmark: $(VENV)/tools  ## Time the package against its peers
	kernelthesis benchmark

$(VENV)/package: settings.ini setup.py pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --editable .
	touch $@

$(VENV)/tools: $(VENV)/package
	$(VENV)/bin/pip install --quiet --editable ".[dev]"
	touch $@
