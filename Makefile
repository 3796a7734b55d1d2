# SPDX-License-Identifier: GPL-2.0
#
# The commands for people. The kernel's build system reads Kbuild instead.

VM := tools/testing/vm
SELFTESTS := tools/testing/selftests/rdma
ENTER := $(VM)/enter
CROSS := CC='clang -Wno-gnu --target=aarch64-linux-gnu --sysroot=/sysroot' LDFLAGS=-fuse-ld=lld
JOBS := -j$(shell nproc)
KBUILD = $(ENTER) make -s $(JOBS) -C /usr/src/kernel-build M=/ferroce MO=/ferroce/build/module \
	CONFIG_DEBUG_INFO_BTF_MODULES= CONFIG_RDMA_RXE_BUG_FINDER=$(CONFIG_RDMA_RXE_BUG_FINDER)

KDIR ?= /lib/modules/$(shell uname -r)/build
DRIVER ?= ferroce
KERNEL := stock
export FERROCE_KERNEL := $(KERNEL)
# What a guest needs to have been built.
GUEST := programs $(if $(filter ferroce,$(DRIVER) $(PEER)),module)
BOOT := $(VM)/boot -d $(DRIVER) $(if $(PEER),-p $(PEER))
# Unless the user has chosen tests or a kernel.
BOTH_GUESTS := $(if $(TESTS)$(KERNEL_SERIES),,$(filter file,$(origin KERNEL)))
# After `make -C`, PWD is still the caller's folder.
SHARE = -C "$(or $(DIR),$(filter-out /,$(PWD)),.)"

# These reach their programs as typed: neither make nor a shell expands them.
override CMD := $(value CMD)
override ONLY := $(value ONLY)
override BASE := $(value BASE)
override COMMAND := $(value COMMAND)
override KERNEL_SERIES := $(value KERNEL_SERIES)
override LINUX_SOURCE := $(value LINUX_SOURCE)
export CMD ONLY BASE COMMAND KERNEL_SERIES LINUX_SOURCE

MAKEFLAGS += --no-print-directory
.NOTPARALLEL:
.PHONY: all install uninstall deb deb-dkms dist run shell test test-all test-debug soak bench profile
.PHONY: crates dist-command dist-wheel dist-source
.PHONY: module command programs lint fuzz fmt htmldocs rustdoc rust-analyzer clean help

## On this machine:
##   make              build for the running kernel [KDIR=another's build tree]
all:
	@tools/packaging/build "$(KDIR)"

##   make install      put the module in the C driver's place (as root)
##   make uninstall    bring the C driver back (as root)
install uninstall:
	@tools/packaging/install $@ "$(KDIR)"

##   make deb-dkms     make a DKMS package in build/
deb-dkms:
	@tools/packaging/make-deb ferroce-dkms

##   make dist-source  make a source tarball in build/, for any distribution
dist-source:
	@tools/packaging/make-source

##   LINUX_SOURCE=folder or tarball gives these the pinned Linux, in place of a download.
##
## The rest sets up a Debian tree in ~/.cache/ferroce, on first use.
##
## The command `ferroce run`:
##   make dist         make its tarball and its wheel in build/, and the source tarball;
##                     build/dist has the first unpacked
dist: dist-command dist-wheel crates dist-source
dist dist-command dist-wheel deb: export FERROCE_SETUP := dist

# The kernel's build leaves a core idle at its start and its end, which the command's then takes.
dist-command:
	@$(VM)/setup dist
	@$(MAKE) KERNEL=stock command & $(MAKE) KERNEL=native module; status=$$?; wait $$! && exit $$status
	@FERROCE_KERNEL=native $(ENTER) tools/packaging/make-dist

dist-wheel:
	@rm -f build/ferroce-*.whl
	@$(ENTER) env FERROCE_DIST_IS_BUILT=1 python3 -m hatchling build --target wheel --directory build

##   make deb          make its package, after the DKMS one
deb: $(if $(filter x86_64,$(shell uname -m)),crates) deb-dkms
ifeq ($(shell uname -m),x86_64)
	@$(MAKE) dist-command
	@tools/packaging/make-deb ferroce
endif

##
## In a guest:
##   make run          show RDMA traffic between two hosts
##     CMD='...'       run this instead, in the caller's folder [DIR=another]
##                     [TIMEOUT=seconds]
run: $(GUEST)
	@$(BOOT) -H -t $(or $(TIMEOUT),600) $(if $(CMD),$(SHARE)) "$${CMD:-source /ferroce/$(VM)/demo.sh}"

##   make shell        open a shell with those two hosts ready
shell: $(GUEST)
	@$(BOOT) -H $(SHARE)

##   make test         run the tests [TESTS='name ...'] [ONLY=case-regex] [V=1] [STRICT=1]
##   make test-all     the slow ones too, and each in both kinds of guest
test test-all: $(GUEST)
	@$(if $(BOTH_GUESTS),$(MAKE) KERNEL=native $(GUEST))
	@tools/testing/runner/run --driver $(DRIVER) --only "$$ONLY" $(if $(V),--verbose) \
		$(if $(STRICT),--strict) $(if $(BOTH_GUESTS),--both-guests) $(if $(filter test-all,$@),--all) $(TESTS)

##   make test-debug   the guest tests on a kernel that checks memory use and locking
test-debug:
	@$(MAKE) test KERNEL=debug

##   make soak         mixed traffic under loss, churn and link changes [MINUTES=30]
soak: $(GUEST)
	@$(BOOT) -t $$((60 * $(or $(MINUTES),30) + 600)) $(SELFTESTS)/soak $(or $(MINUTES),30)

##   make bench        compare with the C driver, siw and TCP [CASES='name ...']
##                     [ROUNDS=3] [WITH='ferroce c siw tcp']; CASES=list names them
##     BASE=COMMIT     with that commit's module too; WITH='ferroce base' for no other
##     COMMAND=PATH    time that bin/ferroce in the cases start and machine
##   make profile CASES=name   show where the kernel spends a case's time
bench profile: $(GUEST)
	@tools/testing/bench/run \
		$(if $(filter profile,$@),--profile --rounds 1 --with $(DRIVER),$(if $(BASE),--base "$$BASE")) \
		$(if $(ROUNDS),--rounds $(ROUNDS)) $(if $(WITH),--with '$(WITH)') $(CASES)

##   DRIVER=c uses the kernel's C driver; PEER=c or ferroce puts host b of
##   run and shell in a second guest; KERNEL=native boots User-Mode Linux in place
##   of QEMU, KERNEL=debug the checking kernel, and KERNEL=arm64 an arm64 guest
##   with 64 KiB pages. KERNEL_SERIES=6.12 boots Debian's kernel of that series.
##
## For developers:
##   make module       build the module for the guest [CLIPPY=1]
module:
ifdef CLIPPY
	@$(ENTER) tools/testing/lint clippy_module
else ifdef KERNEL_SERIES
	@$(MAKE) crates
	@$(ENTER) sh -c 'tools/packaging/build /cache/series/$$0/usr/lib/modules/*/build build/module' \
		"$$KERNEL_SERIES"
else
	@$(KBUILD) modules
endif

crates:
	@$(if $(LINUX_SOURCE),tools/packaging/fetch-crates >/dev/null,$(ENTER) $(VM)/fetch-crates)

command:
	@$(ENTER) tools/ferroce/build build/selftests

programs: command
	@$(ENTER) make -s $(JOBS) -C $(SELFTESTS) OUTPUT=/ferroce/build/selftests \
		$(if $(filter arm64,$(KERNEL)),$(CROSS) without-mpi)

##   make lint         run the linters [LINTERS='name ...']
lint:
	@$(ENTER) tools/testing/lint $(LINTERS)

##   make fuzz         fuzz the parsers and the transport [MINUTES=20] [TARGETS='name ...']
fuzz:
	@$(ENTER) env FUZZERS=$(FUZZERS) tools/testing/roce/fuzz/run $(or $(MINUTES),20) $(TARGETS)

##   make fmt          format the Rust and Python sources
fmt:
	@$(ENTER) tools/testing/lint --format

##   make htmldocs     build the manual, in build/html
htmldocs:
	@$(ENTER) sphinx-build -q -b html Documentation build/html

##   make rustdoc      document the crates, in build/rustdoc
rustdoc:
	@$(KBUILD) RUSTDOC_OUTPUT=/ferroce/build/rustdoc modules

##   make rust-analyzer   describe the crates to an editor, in rust-project.json
rust-analyzer: module
	@$(KBUILD) rust-analyzer
	@tools/rust-analyzer/generate

##   make clean        remove what was built
clean:
	rm -rf build rust-project.json

help:
	@sed -n 's/^## \?//p' Makefile
