PYTHON ?= python3
BIN := .venv/bin
CORE := $(wildcard core/*.cpp core/*.h)
ALL_CPP := $(CORE) $(wildcard fuzz/*.cpp fuzz/*.h tests/digests/*.cpp tests/digests/*.h tests/instructions/*.cpp)
export PATH := $(CURDIR)/$(BIN):$(PATH)
# pip would take minutes to compile every module. Python does it for those that are used.
unexport PYTHONDONTWRITEBYTECODE
INSTALL := $(BIN)/pip install --quiet --no-compile
BUILD := --no-build-isolation -Cbuild-dir=build/dev -Ccmake.define.STOKER_WERROR=$(if $(CI),ON,OFF)

.PHONY: docs demo test test-all lint format bench fuzz soak sanitize arm64 instructions dist oldest fused
.PHONY: pythons workflows

demo: .venv/demo
	$(BIN)/stoker bench $(if $(DATA),"$$DATA")

# Tests run side by side, so torch's idle threads must sleep instead of spinning.
test: SELECT := -m "not slow"
test test-all: .venv/built
	OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses=auto --maxprocesses=4 $(SELECT) $(ARGS)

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

# A link that leads nowhere fails the build. The README is the home page.
docs: .venv/built .venv/docs
	$(BIN)/python scripts/reference.py
	rm -rf build/site
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs \
		--doctree-dir build/doctrees . build/site
	cp build/site/README.html build/site/index.html

bench: .venv/built .venv/peers
	$(BIN)/python -m benchmarks $(ARGS)

fuzz: .venv/tools
	nice sh scripts/fuzz.sh $(or $(DURATION),12) $(FORMAT)

soak: .venv/built
	OMP_WAIT_POLICY=passive $(BIN)/python -m tests.soak $(ARGS)

sanitize: .venv/built
	sh scripts/sanitize.sh address
	sh scripts/sanitize.sh thread

arm64:
	sh scripts/arm64.sh check

instructions:
	sh scripts/arm64.sh count $(ARGS)

.PHONY: macos windows
macos windows:
	PYTHON="$(PYTHON)" sh scripts/cross.sh $@

dist: .venv/installed
	$(BIN)/python scripts/release.py

oldest: .venv/tools
	$(PYTHON) -m venv build/oldest
	build/oldest/bin/pip install --quiet --no-compile -r requirements-oldest.txt .
	OMP_WAIT_POLICY=passive build/oldest/bin/pytest --numprocesses=auto --maxprocesses=4 \
		tests/core tests/ir tests/ops tests/frontend tests/plan tests/backends tests/rng tests/order \
		tests/cache tests/runtime tests/test_trees.py $(ARGS)

# The tests as if on Windows, or with LIKE=macos on macOS.
.PHONY: portable
portable: .venv/built
	$(BIN)/mypy --platform win32
	$(BIN)/mypy --platform darwin
	OMP_WAIT_POLICY=passive STOKER_TEST_LIKE=$(or $(LIKE),windows) \
		PYTHONPATH=$(CURDIR)/tests/platforms/startup \
		$(BIN)/pytest --numprocesses=auto --maxprocesses=4 -m "not slow" $(ARGS)

fused: .venv/built
	sh scripts/fused.sh $(ARGS)

pythons: .venv/torch
	sh scripts/pythons.sh $(ARGS)

workflows: build/workflows
	PATH="$(CURDIR)/$</bin:$$PATH" actionlint
	for platform in linux macos windows; do \
		$</bin/cibuildwheel --platform $$platform --print-build-identifiers || exit; done

build/workflows:
	micromamba create --quiet --yes --prefix "$(CURDIR)/$@" --override-channels \
		--channel conda-forge actionlint shellcheck python=3.12 pip
	$@/bin/pip install --quiet --no-compile cibuildwheel==4.4.0 || { rm -rf $@; false; }

.venv/tools: requirements-build.txt scripts/system-packages.sh
	PYTHON="$(PYTHON)" sh scripts/system-packages.sh
	$(PYTHON) -m venv .venv
	$(INSTALL) -r requirements-build.txt
	touch $@

.venv/torch: .venv/tools requirements.txt
	$(INSTALL) -r requirements.txt
	touch $@

.venv/installed: .venv/torch requirements-dev.txt requirements-release.txt
	$(INSTALL) -r requirements-dev.txt
	touch $@

# The first build needs no torch, so `make --jobs=2` runs it while torch is being installed.
# That install takes longest, so whatever runs beside it gives way.
.venv/compiled: | .venv/tools
	nice $(BIN)/pip wheel --quiet --no-deps --wheel-dir build/first $(BUILD) .
	touch $@

# Both install stoker: for the demo with its own dependencies alone, or after all the tests' too.
.venv/demo: .venv/torch
.venv/built: .venv/installed
.venv/demo .venv/built: .venv/compiled pyproject.toml CMakeLists.txt $(CORE)
	$(INSTALL) $(BUILD) --editable .
	touch $@

.venv/peers: .venv/installed benchmarks/requirements.txt
	$(INSTALL) -r benchmarks/requirements.txt
	touch $@

.venv/docs: .venv/tools requirements-docs.txt
	$(INSTALL) -r requirements-docs.txt
	touch $@
