# The system's Python if it will do. It is built optimised, and takes a third less time than pyenv's does.
FITS := import sys, ensurepip; sys.exit(sys.version_info < (3, 11))
PYTHON ?= $(shell /usr/bin/python3 -c "$(FITS)" 2>/dev/null && echo /usr/bin/python3 || echo python3)
BIN := .venv/bin
BENCH := .venv/bench

.PHONY: demo test test-agents lint bench

demo: .venv/installed
	$(BIN)/orchestra demo

# Tests start thousands of processes. Each would compile our source anew, if none may write bytecode.
test: .venv/installed
	env -u PYTHONDONTWRITEBYTECODE $(BIN)/pytest -n 4 --dist worksteal $(ARGS)

test-agents: .venv/installed
	$(BIN)/python tests/workers/agents/real/run.py $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy tests/workers/pipeline/typed_use.py
	$(BIN)/lint-imports

# A peer that cannot be installed is reported as skipped, and is tried again the next time.
bench: $(BENCH)/installed
	@-$(MAKE) --silent --keep-going $(BENCH)/python-peers $(BENCH)/npm-peers
	@PATH="$(abspath $(BENCH))/npm/node_modules/.bin:$$PATH" $(BENCH)/bin/python -m benchmarks $(ARGS)

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e ".[browser,fast,postgres,test,lint]"
	touch $@

$(BENCH)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(BENCH)
	$(BENCH)/bin/pip install --quiet --disable-pip-version-check -c constraints.txt -e ".[fast,postgres]" pytest
	touch $@

$(BENCH)/python-peers: benchmarks/requirements.txt
	$(BENCH)/bin/pip install --quiet --disable-pip-version-check -c constraints.txt -r $<
	touch $@

$(BENCH)/npm-peers:
	npm install --silent --ignore-scripts --prefix $(BENCH)/npm hyperpanes-mcp@0.1.13
	touch $@
