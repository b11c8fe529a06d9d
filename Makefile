PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: serve test check integration bench lock

serve: $(READY)  ## run the proxy; pass flags as ARGS="--budget 16000"
	$(BIN)/prefold serve $(ARGS)

test: check  ## every check, then the default tests
	scripts/install-test-programs
	$(BIN)/pytest -q -n 2 $(ARGS)

check: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

integration: $(READY)  ## third-party agents and a real model; downloads them into .cache
	$(BIN)/pytest -q tests/integration $(ARGS)

bench: $(READY)
	$(BIN)/python -m benchmarks.overhead $(ARGS)

lock:  ## needs uv
	uv pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-header --no-annotate \
		--group dev pyproject.toml -o requirements.lock

$(READY): pyproject.toml requirements.lock
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --require-hashes -r requirements.lock
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@
