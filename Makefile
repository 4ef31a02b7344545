PYTHON ?= python3
PROFILE ?= demo
BIN := .venv/bin
WITH_DATA := $(if $(DATA),--data "$(DATA)")

.PHONY: book test setup lab lint bench

book: setup
	$(BIN)/fslib book --profile $(PROFILE) $(WITH_DATA)

# Two workers, whose idle threads sleep instead of spinning. A file stays whole, so that the site is
# built once. Sorted by their number of tests, the slow notebooks would start last and run alone.
test: setup
	OMP_WAIT_POLICY=passive $(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder

lab: setup
	$(BIN)/jupyter lab notebooks

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/bench
	$(BIN)/python -m benchmarks $(WITH_DATA)

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[book,dev]"
	touch $@

.venv/bench: .venv/installed
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[bench]"
	touch $@
