# The system's Python if it will do. It is built optimised, and takes a third less time than pyenv's does.
FITS := import sys, ensurepip; sys.exit(sys.version_info < (3, 11))
PYTHON ?= $(shell /usr/bin/python3 -c "$(FITS)" 2>/dev/null && echo /usr/bin/python3 || echo python3)
BIN := .venv/bin
BENCH := .venv/bench
TOOLS := $(CURDIR)/.venv/tools

.PHONY: demo test test-tools test-agents lint bench

demo: .venv/installed
	$(BIN)/orchestra demo

# Tests start thousands of processes. Each would compile our source anew, if none may write bytecode.
test: .venv/installed
	env -u PYTHONDONTWRITEBYTECODE $(BIN)/pytest -n 4 --dist worksteal $(ARGS)

# The tests that need GitHub's emulator, or a newer git than Debian's. The rest run on the system's git.
test-tools: .venv/installed .venv/tools/installed
	PATH="$(TOOLS)/bin:$$PATH" GITHUB_EMULATE="$(TOOLS)/npm/node_modules/.bin/emulate" \
	  env -u PYTHONDONTWRITEBYTECODE $(BIN)/pytest -n 2 tests/integrations/github/test_outside.py \
	  tests/workers/integrate/test_config_hooks.py tests/workers/git/test_kinds_of_repository.py \
	  tests/workers/git/test_reuse.py $(ARGS)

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
	@-$(MAKE) --silent --keep-going $(BENCH)/python-peers $(BENCH)/npm-peers $(BENCH)/warmtree $(BENCH)/downloads
	@PATH="$(abspath $(BENCH))/npm/node_modules/.bin:$(abspath $(BENCH))/warmtree:$$PATH" \
	  $(BENCH)/bin/python -m benchmarks $(ARGS)

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e ".[browser,fast,postgres,test,lint]"
	touch $@

# The emulator needs Node 24. Keep its version pinned: `emulate@latest` is an unrelated package.
.venv/tools/installed: Makefile
	@command -v micromamba >/dev/null || { echo "Install micromamba, which fetches git and Node." >&2; exit 1; }
	rm -rf .venv/tools
	micromamba create --quiet --yes --prefix "$(TOOLS)" --override-channels -c conda-forge git=2.56 nodejs=24
	PATH="$(TOOLS)/bin:$$PATH" npm install --loglevel=error --no-audit --no-fund --ignore-scripts \
	  --prefix "$(TOOLS)/npm" emulate@0.12.2 commander@14.0.3 picocolors@1.1.1 yaml@2.9.1
	touch $@

$(BENCH)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(BENCH)
	$(BENCH)/bin/pip install --quiet --disable-pip-version-check -c constraints.txt -e ".[browser,fast,postgres]" pytest
	touch $@

$(BENCH)/python-peers: benchmarks/requirements.txt
	$(BENCH)/bin/pip install --quiet --disable-pip-version-check -c constraints.txt -r $<
	touch $@

$(BENCH)/npm-peers:
	npm install --silent --ignore-scripts --prefix $(BENCH)/npm hyperpanes-mcp@0.1.13
	touch $@

# It needs Python 3.12.
$(BENCH)/warmtree:
	micromamba create --quiet --yes --prefix "$(abspath $@)-python" --override-channels -c conda-forge python=3.12 pip
	$@-python/bin/pip install --quiet --disable-pip-version-check warmtree==0.9.0
	mkdir $@ && ln -s ../warmtree-python/bin/warmtree $@

$(BENCH)/downloads:
	$(BENCH)/bin/pip download --quiet --disable-pip-version-check --no-deps --no-binary django,ansible-core \
	  -d $@.new django==5.2 ansible-core==2.18.0
	$(BENCH)/bin/pip download --quiet --disable-pip-version-check -d $@.new/wheels asgiref sqlparse pytest
	mv $@.new $@
