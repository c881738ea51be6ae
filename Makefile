# Every target does its own set-up, inside .venv/ and .servers/. It needs Python 3.15 or newer: make PYTHON=/path/to/python3.15
PYTHON ?= $(shell python3.15 -c '' 2>/dev/null && echo python3.15 || echo python3)
JOBS ?= 3
ARGS ?=

BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: help demo test lint servers bench soak deploy-files docs constraints

help: ## List the targets. ARGS=... is passed to demo, test, bench and soak
	@sed -n 's/^\([a-z-]*\):.*## /\1|/p' Makefile | awk -F'|' '{printf "make %-14s%s\n", $$1, $$2}'

demo: .venv/.installed ## Watch a simulated model drift
	$(BIN)/stream-psi demo $(ARGS)

test: .venv/.installed-dev ## Run the tests. Those whose server is absent are skipped, with the way to get it
	@$(BIN)/python -m tests.servers || true
	$(BIN)/python -m pytest -n $(JOBS) --dist worksteal $(ARGS)

lint: .venv/.installed-dev ## Check style and types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

servers: .venv/.installed-dev ## Download Apache Kafka (needs Java and Maven), Grafana's packages (npm) and the test data
	$(BIN)/python -m tests.servers

bench: servers ## Run the benchmarks
	$(BIN)/python -m benchmarks $(ARGS)

soak: servers ## Run random faults under load
	$(BIN)/python -m tests.faults.soak $(ARGS)

deploy-files: .venv/.installed-dev ## Write the generated files under deploy/
	$(BIN)/python -m deploy.generate

docs: .venv/.installed-dev ## Write the generated tables under docs/
	$(BIN)/python -m docs.generate

constraints: ## Pin the newest release of every dependency in constraints.txt
	work=$$(mktemp -d) && trap 'rm -rf "$$work"' EXIT && \
	$(PYTHON) -m venv "$$work" && "$$work/bin/python" -m pip install --quiet --only-final=:all: '.[dev]' && \
	"$$work/bin/python" -m pip list --format=freeze --exclude stream-psi --exclude pip --exclude setuptools \
		> "$$work/pins" && cp "$$work/pins" constraints.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 15) else "Python 3.15 or newer is needed: make PYTHON=/path/to/python3.15")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) -c constraints.txt -e .
	@touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) -c constraints.txt -e '.[dev]'
	@touch $@ .venv/.installed
