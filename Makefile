PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.built
# tm kills processes. As root, checks get a PID namespace, where they can reach nothing else.
# tests/conftest.py does the same for pytest.
CONTAINED := $(shell [ "$$(id -u)" = 0 ] && unshare -pf --mount-proc true 2>/dev/null && \
	echo unshare -pf --kill-child --mount-proc sh -c \''"$$@" & wait $$!'\' init)
PYTEST := $(BIN)/pytest
C_FILES := $(wildcard csrc/*.[ch] csrc/*/*.[ch])

.PHONY: demo test test-clusters test-c test-install chaos bench lint man dist clean build

demo: build
	$(BIN)/python examples/demo.py

test: build
	$(PYTEST) -n 3 --dist loadfile

test-clusters: build
	$(BIN)/python -m pip install --quiet --editable '.[test-clusters]' \
		--config-settings editable_mode=compat
	tools/mpi_wheels.sh
	@# Its definitions are only read, and what it depends on is too old to install beside the rest.
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --target .venv/mesos-interface \
		mesos.interface==1.7.2
	$(BIN)/pytest tests/clusters -o addopts=--import-mode=importlib -n 2 --dist loadfile

test-c: build
	$(CONTAINED) $(MAKE) -C tests/c
	tests/c/sanitized.sh build/c-tests/tm-sister \
		tests/system/test_sister.py tests/system/test_chaos.py tests/system/test_pmix.py
	@# The sister's threads. A sanitizer cannot run under the limit that takes them away.
	tests/c/sanitized.sh build/c-tests/tm-sister tests/system/test_cleaned_folder.py \
		tests/system/test_stuck_tasks.py -k 'not without_threads'
	LIBTM_CLIENT=$(CURDIR)/build/c-tests/libtm_client tests/c/sanitized.sh \
		build/c-tests/tm-sister tests/system/test_libtm.py -k 'not linking'

test-install: dist
	$(CONTAINED) tests/install/check.sh

chaos: build
	TM_CHAOS_FAULTS=500 $(PYTEST) -s --timeout 0 tests/system/test_chaos.py
	TM_CHAOS_FAULTS=1000 $(PYTEST) -s --timeout 0 tests/system/test_chaos_kept.py
	TM_CHAOS_FAULTS=120 $(PYTEST) -s -rs -o addopts=--import-mode=importlib \
		tests/clusters/test_chaos_ssh.py
	TM_SIMULATED_FAULTS=10000 $(PYTEST) -q tests/simulation

bench: build
	$(CONTAINED) $(BIN)/python -m bench $(ARGS)

lint: build
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	clang-format --dry-run -Werror $(C_FILES) tests/c/*.c bench/*.c examples/*.c
	printf '%s\n' $(filter %.c,$(C_FILES)) | xargs -P "$$(nproc)" -I FILE \
		clang-tidy --quiet FILE -- -std=gnu11 -D_GNU_SOURCE -Icsrc -Ibuild/native/generated \
		-DTM_VERSION='"0"'

man: build
	$(BIN)/python tools/man_pages.py build/man

dist: build build/toolchain/.fetched
	tools/dist.sh

build/toolchain/.fetched: tools/toolchain.sh
	tools/toolchain.sh $(@D)
	@touch $@

# Commands start in a few milliseconds only if their bytecode is there.
build: $(READY)
	@$(BIN)/python build_ext.py
	@$(BIN)/python -m compileall -q tm

$(READY): pyproject.toml setup.py
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv || \
		{ echo "Making .venv needs Python's venv module: install python3-venv."; exit 1; }
	@# An old pip writes commands that import `re` first, which is a tenth of a warm launch.
	$(BIN)/python -m pip install --quiet 'pip>=25.2'
	$(BIN)/python -m pip install --quiet --editable '.[dev]' --config-settings editable_mode=compat
	@touch $@

clean:
	rm -rf .venv build dist *.egg-info tm/_native/*.so tm/_native/tm-sister* tm/_native/libtm
