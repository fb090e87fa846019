PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
KATEX := 0.16.22

# The tests run as several processes, which would otherwise fight over the cores.
ONE_THREAD = OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1

.PHONY: demo test stress lint export experiments benchmark docs check-docs quarto

demo: $(VENV)/package  ## Complete corrupted digits with four losses
	$(BIN)/kernelthesis digits

test: lint  ## Lint, then run the tests and the notebooks
	$(ONE_THREAD) $(BIN)/pytest -q -n auto
	$(ONE_THREAD) $(BIN)/nbdev-test

stress: $(VENV)/tools  ## Check the dual solvers' certificates on 2,000 random problems
	$(ONE_THREAD) KERNELTHESIS_PROBLEMS=2000 $(BIN)/pytest -q -s tests/test_dual_properties.py

lint: $(VENV)/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

export: $(VENV)/tools  ## Regenerate the package from the notebooks
	$(BIN)/ruff format nbs
	$(BIN)/nbdev-export
	$(BIN)/nbdev-clean

experiments: $(VENV)/tools  ## Rerun every notebook, long cells included, and store the outputs
	$(BIN)/nbdev-test --flags long --save --n-workers 0 --cell-timeout 0
	$(BIN)/nbdev-clean

benchmark: $(VENV)/tools  ## Time the package against its peers
	$(BIN)/kernelthesis benchmark

# nbdev's cache would keep an old API page when only a docstring has changed.
# With several workers, Quarto would compile the theme again for each page.
docs: quarto nbs/katex $(VENV)/tools  ## Build the site into _docs/
	rm -rf _proc
	cat nbs/_bib/*.bib > nbs/references.bib
	PYTHONPATH=.:nbs/_book $(BIN)/nbdev-docs --n-workers 1
	$(BIN)/python nbs/_book/finish.py
	@echo "To read the site: $(PYTHON) -m http.server --bind localhost --directory _docs"

check-docs: docs  ## Build the site, and check it in headless Chromium
	$(BIN)/pytest -vv --tb=short -m site tests/test_site.py

# Without this check, nbdev would try to install Quarto with sudo.
quarto:
	@command -v quarto >/dev/null || { \
	  echo "The site needs Quarto. Get it from https://quarto.org/docs/get-started/"; \
	  echo "or with: conda install -c conda-forge quarto"; exit 1; }

nbs/katex:
	@command -v npm >/dev/null || { \
	  echo "The site needs npm, to fetch KaTeX. Get it from https://nodejs.org/"; exit 1; }
	npm install --silent --no-save --ignore-scripts --prefix build/npm katex@$(KATEX)
	mkdir -p $@/fonts
	cp build/npm/node_modules/katex/dist/katex.min.* $@
	cp build/npm/node_modules/katex/dist/fonts/*.woff2 $@/fonts

$(VENV)/package: settings.ini setup.py pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/tools: $(VENV)/package
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
