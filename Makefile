PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
DEV := .venv/.ready-for-development
LOCK := uv pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-header --no-annotate pyproject.toml

.PHONY: serve demo test check integration bench lock

serve: $(READY)  ## run the proxy; pass flags as ARGS="--budget 16000"
	$(BIN)/prefold serve $(ARGS)

demo: $(READY)  ## a tour on a simulated provider; needs no key
	$(BIN)/prefold demo $(ARGS)

test: check  ## every check, then the default tests
	scripts/install-test-programs
	$(BIN)/pytest -q -n 2 $(ARGS)

check: $(DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

integration: $(DEV)  ## third-party agents and a real model; downloads them into .cache
	$(BIN)/pytest -q -o faulthandler_timeout=0 tests/integration $(ARGS)

bench: $(DEV)
	$(BIN)/python -m benchmarks.overhead $(ARGS)

lock:  ## needs uv
	$(LOCK) --group build -o requirements.lock
	$(LOCK) --group build --group dev --all-extras --constraint requirements.lock -o requirements-dev.lock
	$(LOCK) --group build --all-extras --constraint requirements-dev.lock -o requirements-image.lock

$(READY): pyproject.toml requirements.lock
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --require-hashes -r requirements.lock
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

$(DEV): $(READY) requirements-dev.lock
	$(BIN)/pip install --quiet --require-hashes -r requirements-dev.lock
	touch $@
