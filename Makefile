PYTHON ?= python3
BIN := .venv/bin
CORE := $(wildcard core/*.cpp core/*.h)
ALL_CPP := $(CORE) $(wildcard fuzz/*.cpp fuzz/*.h tests/arm64/*.cpp tests/arm64/*.h)
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo test lint format bench fuzz arm64

demo: .venv/built
	$(BIN)/stoker bench $(if $(DATA),"$$DATA")

test: .venv/built
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 $(ARGS)

lint: .venv/built
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(ALL_CPP)

format: .venv/installed
	$(BIN)/ruff format
	$(BIN)/ruff check --fix
	$(BIN)/clang-format -i $(ALL_CPP)

bench: .venv/built .venv/peers
	$(BIN)/python -m benchmarks $(ARGS)

fuzz: .venv/installed
	sh scripts/fuzz.sh $(or $(DURATION),20)

arm64: .venv/installed
	sh scripts/arm64.sh

.venv/installed: requirements-dev.txt
	PYTHON="$(PYTHON)" sh scripts/system-packages.sh
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements-dev.txt
	touch $@

.venv/built: .venv/installed pyproject.toml CMakeLists.txt $(CORE)
	$(BIN)/pip install --quiet --no-build-isolation --editable . \
		-Cbuild-dir=build/dev -Ccmake.define.STOKER_WERROR=$(if $(CI),ON,OFF)
	touch $@

.venv/peers: .venv/installed benchmarks/requirements.txt
	$(BIN)/pip install --quiet -r benchmarks/requirements.txt
	touch $@
