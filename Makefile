# `make demo` and `make test` install what they need, and leave the command at .venv/bin/underwatch.

PYTHON ?= python3
BIN := .venv/bin
QEMU := build/qemu/qemu-system-x86_64
CARGO = cargo $(1) --manifest-path vmi-core/Cargo.toml
RUST_SOURCES := $(shell find vmi-core -name target -prune -o -type f \( -name '*.rs' -o -name '*.proto' -o -name 'Cargo.*' \) -print)
# A poller takes one core and its guest another, so these two sets run with no test beside them.
POLLING_TESTS := $(patsubst %,tests/test_%.py,api protect trace) \
	$(patsubst %,tests/recovery/test_%.py,blame fresh_versions hold response routes)
FIELD_TESTS := tests/drivers/test_qemu.py tests/host/test_libvirt.py tests/host/test_service.py \
	tests/inspection/test_incident.py tests/origin tests/outputs/test_hosts.py \
	$(patsubst %,tests/recovery/test_%.py,containers disk_only file_systems io_threads kill) \
	$(patsubst %,tests/test_%.py,adaptive corpus field_faults field_guests file_operations strace)
# Each test of a corpus makes a vault of 400 MB, and all of them would fill a disk.
FREEING := -o tmp_path_retention_policy=failed
export PATH := $(HOME)/.cargo/bin:$(PATH):/usr/sbin:/sbin

SYSTEM := $(addprefix system-,run test qemu images recording container arm deb)

.PHONY: $(SYSTEM) help demo recording install wheel deb test qemu test-channel test-lengthy \
	test-eval test-field test-fleet test-kvm test-xen test-libvmi test-install test-deb \
	test-ordinary test-origins test-sandbox test-disks test-recovery test-qemus \
	test-libvirt test-scale test-soak lint mypy bench lock

demo: install ## Undoes a harmless attack in a lab guest.
	$(BIN)/python -m underwatch._demo

help: ## Lists the targets.
	@awk -F ':.* ## ' '/^[a-z-]+:.* ## / { printf "%-14s %s\n", $$1, $$2 }' Makefile

# termtosvg stops at the end of its input, and passes no status on: hence tail and grep.
recording: install system-recording ## Records the demo for the README.
	mkdir -p build
	tail -f /dev/null | termtosvg record build/demo.cast -g 112x40 -c '$(BIN)/python -m underwatch._demo'
	grep -q ' 0 lost, checked by hash' build/demo.cast
	termtosvg render build/demo.cast docs/images/demo.svg --template window_frame --loop-delay 15000

install: .venv/installed ## Builds .venv.

.venv/installed: pyproject.toml setup.py requirements.lock $(RUST_SOURCES) | system-run
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements.lock
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

$(SYSTEM):
	@.ci/system $(@:system-%=%)

# Build both on Debian 12: they need a glibc as new as the builder's.
wheel: install ## Builds a portable wheel in build/.
	PATH=$(CURDIR)/$(BIN):$$PATH $(BIN)/python packaging/build.py wheel

deb: wheel system-deb ## Builds the Debian package in build/.
	$(BIN)/python packaging/build.py deb

test: install system-test ## Runs the main tests.
	$(call CARGO,test) --locked --quiet --workspace
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(addprefix --ignore=,$(POLLING_TESTS) $(FIELD_TESTS))
	$(BIN)/pytest $(POLLING_TESTS)

test-field: install system-test ## Tests the service, faults, unusual guests, libvirt and the agreement with strace.
	$(BIN)/pytest $(FIELD_TESTS)

qemu: install system-qemu ## Builds QEMU with the channel in build/qemu/.
	$(BIN)/python qemu-patches/build.py channel --output $(QEMU)

# What only polls does the same on either QEMU, so `make test` and `make test-field` cover it.
test-channel: qemu system-test ## Runs the tracer's tests, and the channel's own, on that QEMU.
	UNDERWATCH_QEMU=$(CURDIR)/$(QEMU) $(BIN)/pytest -m 'not (stock_qemu or endurance or lengthy)' \
		-k 'not (poll or stalled_reader or replays or pid_1) and (trapped or not test_response)' \
		tests/channel tests/drivers/test_qemu.py tests/test_trace.py tests/test_field_*.py \
		tests/test_protect.py tests/recovery/test_kill.py tests/recovery/test_response.py \
		tests/recovery/test_io_threads.py

test-lengthy: qemu system-test ## Runs the tracer's tests at full size on both QEMUs, and the listings on every kernel.
	$(BIN)/pytest -m lengthy
	UNDERWATCH_QEMU=$(CURDIR)/$(QEMU) $(BIN)/pytest -m lengthy

test-eval: qemu system-test ## Checks a quick run of every experiment.
	UNDERWATCH_QEMU=$(CURDIR)/$(QEMU) $(BIN)/pytest -m experiments tests/experiments

test-fleet: install system-test system-qemu ## Runs three hosts and a cluster of brokers through failures, and the unit under systemd.
	$(BIN)/python qemu-patches/build.py svm
	$(BIN)/pytest -m fleet tests/outputs

test-kvm: install system-test system-qemu ## Runs underwatch and a KVM guest inside an emulated guest.
	$(BIN)/python qemu-patches/build.py svm
	$(BIN)/pytest tests/kvm

test-xen: install system-test system-qemu ## Runs underwatch in the dom0 of an emulated Xen. It needs two free cores.
	$(BIN)/python qemu-patches/build.py svm
	$(BIN)/pytest tests/xen

# LIBVMI is the path of a libvmi.so.0 that was built with its file and Xen drivers.
test-libvmi: install system-test system-qemu ## Tests the build of LibVMI that LIBVMI=FILE names, on a file and on Xen.
	@test -f "$(LIBVMI)" || { echo "name the library: make $@ LIBVMI=/usr/local/lib/libvmi.so.0"; false; }
	$(BIN)/python qemu-patches/build.py svm
	LD_LIBRARY_PATH=$(dir $(LIBVMI)) $(BIN)/pytest -m libvmi tests/drivers tests/xen

test-install: install ## Installs from a wheel and from a git URL, and protects a guest with each.
	$(BIN)/pytest tests/install

# It needs root, and Debian's archive and PyPI.
test-deb: deb system-images system-container ## Follows the operator's walk-through with the package, on clean Debian 12 and 13.
	$(BIN)/pytest -s -m deb tests/host/test_deb.py

# UNDERWATCH_ORDINARY_SECONDS shortens the hour.
test-ordinary: install system-test ## Looks for false alarms in an hour of a server's work and in the benign corpus.
	$(BIN)/pytest -s -m ordinary tests/recovery

test-origins: install system-test ## Checks the origin of every call of the benign corpus.
	$(call CARGO,test) --locked --quiet -p uw-origin -- --ignored --nocapture
	$(BIN)/pytest -s -m origins tests/origin

test-sandbox: install system-test system-images ## Runs the labelled samples, every processor, disk images and the rarer endings.
	$(BIN)/pytest -m thorough tests/sandbox

test-disks: install system-test system-arm ## Runs the corpus under --disk-only, the long suite of the readers, and an arm64 guest.
	$(BIN)/pytest -m 'disks or endurance' tests/disk
	$(BIN)/pytest $(FREEING) -s -m disks tests/recovery

test-recovery: install ## Undoes every attack of the corpus and 200 random histories, with crashes. It needs two free cores.
	$(BIN)/pytest $(FREEING) -m endurance tests/recovery tests/vault tests/host/test_allow_rule.py

# The host's QEMU, which is 7.2 on Debian 12, and then two newer ones.
test-qemus: install system-test ## Runs the vault's tests, and the main commands on four kernels, on three QEMUs. It needs two free cores.
	$(BIN)/pytest -s tests/vault tests/matrix
	for version in 10.0 11.1; do \
		folder=$$($(BIN)/python tests/qemus.py $$version) && \
		PATH=$$folder:$$PATH $(BIN)/pytest -s tests/vault tests/matrix || exit; \
	done

# It needs root. Put a folder of tests/qemus.py first on PATH to run it on a newer QEMU.
test-libvirt: install system-test system-container ## Runs snapshots, backups, migrations and restarts under a system libvirtd.
	$(BIN)/pytest -m libvirt tests/host

test-scale: install system-test ## Protects ten libvirt domains with one service, and migrates one.
	$(BIN)/pytest -s -m scale tests/host

test-soak: install system-test ## Runs that service for half an hour.
	$(BIN)/pytest -s -m soak tests/host

lint: install system-test ## Runs ruff, rustfmt, clippy and mypy.
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(call CARGO,fmt) --all --check
	$(call CARGO,clippy) --locked --quiet --workspace --all-targets -- -D warnings
	$(MAKE) --no-print-directory mypy

# mypy names a module after its folder, so it gets a copy that is laid out as the wheel is.
mypy: ## Runs mypy alone.
	rm -rf build/mypy && mkdir -p build/mypy
	cp -a underwatch build/mypy
	cp -a classifier build/mypy/underwatch/_classifier
	cp -a eval build/mypy/underwatch/_eval
	cp -a guest-profiles build/mypy/underwatch/_profiles
	cd build/mypy && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache

bench: qemu system-test ## Runs cargo bench and every experiment, and fails on a missed target. Run nothing beside it.
	$(call CARGO,bench) --locked --workspace --bench '*'
	rm -rf build/eval
	UNDERWATCH_QEMU=$(CURDIR)/$(QEMU) $(BIN)/underwatch eval --report build/eval
	$(BIN)/python -m underwatch._eval build/eval > build/eval/tables.md

lock: install ## Refreshes requirements.lock.
	$(BIN)/pip install --quiet --upgrade --upgrade-strategy eager --editable '.[dev,eval]'
	$(BIN)/pip freeze --all --exclude pip --exclude-editable > requirements.lock
