# Each target sets up what it needs. To choose the interpreter: make test PYTHON=python3.12
NEW_ENOUGH = -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null
PYTHON ?= $(shell python3 $(NEW_ENOUGH) && echo python3 || echo python3.11)
VENV ?= .venv
BENCH_VENV ?= .venv-bench
BRIDGE_VENV = .venv-bridge
BIN = $(VENV)/bin

.PHONY: bench-sizing
.PHONY: demo test simulate lint bench adapters crashes real-model

demo: $(VENV)/.has-core
	@$(BIN)/python examples/demo.py

test: $(VENV)/.has-dev
	$(BIN)/python -m pytest -n 2 -rsfE $(ARGS)

simulate: $(VENV)/.has-dev
	$(BIN)/python -m tests.simulation $(ARGS)

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports

bench: $(BENCH_VENV)/.has-peers
	$(BENCH_VENV)/bin/python -m benchmarks.timing $(ARGS)

.PHONY: bench-bridge soak
bench-sizing: $(BENCH_VENV)/.has-peers
	$(BENCH_VENV)/bin/python -m benchmarks.timing.sizing $(ARGS)

bench-bridge: $(BRIDGE_VENV)/.has-load $(BRIDGE_VENV)/.has-peers
	$(BRIDGE_VENV)/bin/python -m benchmarks.bridge $(ARGS)

soak: $(BRIDGE_VENV)/.has-load
	$(BRIDGE_VENV)/bin/python -m benchmarks.bridge.soak $(ARGS)

.PHONY: bridge-faults
bridge-faults: $(VENV)/.has-dev
	$(BIN)/python -m benchmarks.bridge.faults $(ARGS)

.PHONY: growth limits fuzz
growth: $(VENV)/.has-dev
	$(BIN)/python -m benchmarks.growth $(ARGS)

limits: $(VENV)/.has-dev
	$(BIN)/python -m benchmarks.limits $(ARGS)

fuzz: $(VENV)/.has-atheris
	$(BIN)/python -m tests.fuzz $(ARGS)

$(VENV)/.has-atheris: $(VENV)/.has-core
	$(call install,atheris,atheris)

.PHONY: bench-eval
bench-eval: $(VENV)/.has-dev
	$(BIN)/python -m benchmarks.scores

.PHONY: bench-console
bench-console: $(VENV)/.has-dev
	$(BIN)/python -m benchmarks.console $(ARGS)

.PHONY: cluster-faults bench-cluster
cluster-faults: $(VENV)/.has-dev
	$(BIN)/python -m benchmarks.cluster.faults $(ARGS)

bench-cluster: $(VENV)/.has-dev
	$(BIN)/python -m benchmarks.cluster.timing $(ARGS)

.PHONY: format-sample
format-sample: $(VENV)/.has-dev
	PYTHONPATH=$(CURDIR):$(CURDIR)/tests/formats/long_ago $(BIN)/python -m tests.formats.make

.PHONY: matrix
matrix: .venv-matrix/.has-peers
	.venv-matrix/bin/python -m benchmarks.matrix $(ARGS)

.venv-matrix/.has-peers: pyproject.toml constraints.txt benchmarks/*/requirements.txt
	$(call install,-e . -r benchmarks/matrix/requirements.txt,handoffs dbos_openai_agents)

adapters: $(VENV)/.has-dev
	$(BIN)/python -m benchmarks.adapters $(ARGS)

# make real-model ARGS='--base-url http://127.0.0.1:8080/v1 --model NAME'
real-model: $(VENV)/.has-dev
	$(BIN)/python -m benchmarks.real_model $(ARGS)

crashes: $(VENV)/.has-core
	$(BIN)/python -m benchmarks.crashes $(ARGS)

$(VENV)/.has-core: pyproject.toml constraints.txt
	$(call install,-e .,handoffs)

$(VENV)/.has-dev: pyproject.toml constraints.txt
	$(call install,-e '.[dev]',handoffs xdist playwright ruff mypy importlinter pydantic_ai langchain_openai agents)

$(BENCH_VENV)/.has-peers: pyproject.toml constraints.txt benchmarks/timing/requirements.txt
	$(call install,-e '.[postgres]' -r benchmarks/timing/requirements.txt,handoffs langgraph dbos asyncpg psycopg_pool)

$(BRIDGE_VENV)/.has-load: pyproject.toml constraints.txt benchmarks/bridge/requirements.txt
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
