# Each target sets up what it needs, and passes ARGS on: make test ARGS="tests/core -k facts"
# To choose the interpreter: make test PYTHON=python3.12
NEW_ENOUGH = -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null
PYTHON ?= $(shell python3 $(NEW_ENOUGH) && echo python3 || echo python3.11)
VENV ?= .venv
BENCH_VENV ?= .venv-bench
BRIDGE_VENV = .venv-bridge
MATRIX_VENV = .venv-matrix
BIN = $(VENV)/bin
PINS = pyproject.toml constraints.txt

# $(call run,MODULE), in the environment of the target's first prerequisite.
run = $(<D)/bin/python -m $(1) $(ARGS)

.PHONY: demo test lint format-sample \
	simulate crashes bridge-faults cluster-faults matrix soak fuzz limits real-model \
	bench bench-sizing bench-bridge bench-cluster bench-console bench-eval adapters growth

## Every day

# Checks claims about a log, and survives kill -9 after a write. It needs no key.
demo: $(VENV)/.has-core
	@$(BIN)/python examples/demo.py

# The tests, the examples in the docs among them.
test: $(VENV)/.has-dev
	$(call run,pytest -n 2 -rsfE)

# Style, types, and the direction of imports.
lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports

# Makes the sample ledger in tests/formats again.
format-sample: $(VENV)/.has-dev
	PYTHONPATH=$(CURDIR):$(CURDIR)/tests/formats/long_ago $(call run,tests.formats.make)

## Faults

# Seeded faults against the runtime, on a virtual clock.
simulate: $(VENV)/.has-dev
	$(call run,tests.simulation)

# Kills real processes, and counts the writes at their destination.
crashes: $(VENV)/.has-core
	$(call run,benchmarks.crashes)

# Seeded faults against a real bridge.
bridge-faults: $(VENV)/.has-dev
	$(call run,benchmarks.bridge.faults)

# Three runners at work, while they, PostgreSQL and Temporal fail in turn.
cluster-faults: $(VENV)/.has-dev
	$(call run,benchmarks.cluster.faults)

# The same faults, put to handoffs and its peers.
matrix: $(MATRIX_VENV)/.has-peers
	$(call run,benchmarks.matrix)

# Clients come and go, and the bridge must neither grow nor answer wrongly.
soak: $(BRIDGE_VENV)/.has-load
	$(call run,benchmarks.bridge.soak)

# Searches for inputs that break a parser.
fuzz: $(VENV)/.has-atheris
	$(call run,tests.fuzz)

# Tries each stated limit, just under it and well over it.
limits: $(VENV)/.has-dev
	$(call run,benchmarks.limits)

# Counts a model's wrong answers that complete: ARGS='--base-url URL --model NAME'
real-model: $(VENV)/.has-dev
	$(call run,benchmarks.real_model)

## Speed

# Durable handoffs and effects, beside LangGraph and DBOS.
bench: $(BENCH_VENV)/.has-peers
	$(call run,benchmarks.timing)

# More and more writers on one PostgreSQL ledger.
bench-sizing: $(BENCH_VENV)/.has-peers
	$(call run,benchmarks.timing.sizing)

# Tool calls through the bridge and its peers.
bench-bridge: $(BRIDGE_VENV)/.has-load $(BRIDGE_VENV)/.has-peers
	$(call run,benchmarks.bridge)

# Handoffs through Temporal, beside plain activities.
bench-cluster: $(VENV)/.has-dev
	$(call run,benchmarks.cluster.timing)

# The console, on a large ledger and a large run.
bench-console: $(VENV)/.has-dev
	$(call run,benchmarks.console)

# `handoffs eval`, as a ledger grows.
bench-eval: $(VENV)/.has-dev
	$(call run,benchmarks.scores)

# Wrapped agents, beside bare ones.
adapters: $(VENV)/.has-dev
	$(call run,benchmarks.adapters)

# Whether the cost of each item stays flat at ten times the size.
growth: $(VENV)/.has-dev
	$(call run,benchmarks.growth)

## Environments. Each of these files says that its environment has what the name says.

$(VENV)/.has-core: $(PINS)
	$(call install,-e .,handoffs)

$(VENV)/.has-dev: $(PINS)
	$(call install,-e '.[dev]',handoffs xdist playwright temporalio ruff mypy importlinter pydantic_ai langchain_openai agents)

$(VENV)/.has-atheris: $(VENV)/.has-core
	$(call install,atheris,atheris)

$(BENCH_VENV)/.has-peers: $(PINS) benchmarks/timing/requirements.txt
	$(call install,-e '.[postgres]' -r benchmarks/timing/requirements.txt,handoffs langgraph dbos asyncpg psycopg_pool)

$(MATRIX_VENV)/.has-peers: $(PINS) benchmarks/*/requirements.txt
	$(call install,-e . -r benchmarks/matrix/requirements.txt,handoffs dbos_openai_agents)

$(BRIDGE_VENV)/.has-load: $(PINS) benchmarks/bridge/requirements.txt
	$(call install,-e . -r benchmarks/bridge/requirements.txt,handoffs httptools pytest)

$(BRIDGE_VENV)/.has-peers: tests/servers/install.sh
	PYTHON=$(PYTHON) tests/servers/install.sh
	PATH="$(CURDIR)/.venv-servers/node/bin:$$PATH" npm install --prefix $(@D) --silent --no-audit \
		--no-fund --ignore-scripts --no-save --no-package-lock mcp-proxy@6.11.8 supergateway@4.0.0
	@touch $@

# $(call install,PIP ARGUMENTS,MODULES). An environment that make created follows the pins.
# One that you created may be in use, so it is left alone unless it lacks one of MODULES.
define install
@if [ ! -x $(@D)/bin/pip ]; then \
	$(PYTHON) $(NEW_ENOUGH) || { \
		echo "$(PYTHON) is not Python 3.11 or newer. Name one: make PYTHON=/path/to/python" >&2; \
		exit 1; }; \
	$(PYTHON) -m venv $(@D) && touch $(@D)/.made-by-make; \
fi
@if [ -e $(@D)/.made-by-make ] || ! $(@D)/bin/python -c \
	'import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, sys.argv[1:])))' $(2); \
then \
	echo "Installing into $(@D) ..."; \
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check -c constraints.txt $(1); \
fi
@touch $@
endef
