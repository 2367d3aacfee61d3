PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --dist worksteal
CORES := $(shell getconf _NPROCESSORS_ONLN)
# The tests on the real engine spend over half of their time waiting, and the others a third.
WORKERS ?= $(shell echo $$(($(CORES) * 5 / 2)))
QUICK_WORKERS ?= $(shell echo $$(($(CORES) * 3 / 2)))
# Last, so that a Pulumi CLI on your own PATH is the one that the suites run.
export PATH := $(PATH):$(CURDIR)/$(BIN)
export PULUMI_SKIP_UPDATE_CHECK := true

.PHONY: install torch demo example test test-slow chaos conformance gpu bench live lint lock

install: .venv/installed

.venv/installed: pyproject.toml requirements.lock gpuladder.pth gpuladder/engine/internals/process_start.py
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gpuladder needs Python 3.11 or later")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	test -x $(BIN)/uv || $(BIN)/python -m pip install -q "$$(grep '^uv==' requirements.lock)"
	$(BIN)/uv pip install -q --compile-bytecode -p .venv -r requirements.lock
	$(BIN)/uv pip install -q -p .venv --no-deps --no-build-isolation -e .
	rm -f $(BIN)/pulumi
	engine=$$($(BIN)/python -m gpuladder.engine.binary) && ln -s "$$engine" $(BIN)/pulumi
	scripts/ensure-ssh.sh
	touch $@

torch: install
	scripts/ensure-torch.sh

demo: install
	$(BIN)/gpuladder sandbox --scenario sandbox/scenarios/shared-account.yaml -- "$(CURDIR)/scripts/demo.sh" "$(CURDIR)"

example: install
	$(BIN)/python scripts/example.py results/example

test: install
	$(PYTEST) -n $(QUICK_WORKERS) -m 'not slow and not chaos and not conformance and not gpu'

test-slow: install
	$(PYTEST) -n $(WORKERS) -m 'slow and not chaos and not conformance'

chaos: install
	$(PYTEST) -n $(WORKERS) tests/chaos tests/people
	$(PYTEST) -n $(WORKERS) -m chaos --ignore tests/chaos --ignore tests/people

conformance: install
	scripts/conformance.sh

gpu: install
	$(BIN)/pytest -m gpu tests/gpu

bench: install
	scripts/ensure-s3.sh
	scripts/conda-install.sh rclone 1.73 rclone
	scripts/conda-install.sh parallel 20260922 parallel
	$(BIN)/python -m bench $(ONLY)

live: install
	PATH="$(CURDIR)/$(BIN):$$PATH" scripts/live.sh

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy examples/own_stack/__main__.py
	$(BIN)/lint-imports
	git ls-files -z '*.sh' .ci | xargs -0 $(BIN)/shellcheck -x

lock: install
	$(BIN)/uv pip compile -q pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--no-header --no-annotate -o requirements.lock
	echo skypilot==0.14.3 | $(BIN)/uv pip compile -q - --universal --python-version 3.11 --no-header --no-annotate \
		-o tests/conformance/skypilot.lock
	grep '^obstore==' requirements.lock | $(BIN)/uv pip compile -q - -c requirements.lock --universal \
		--python-version 3.11 --generate-hashes --no-header --no-annotate -o gpuladder/remote/obstore.lock
