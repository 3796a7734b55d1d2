# SPDX-License-Identifier: GPL-2.0
#
# The commands for people. The kernel's build system reads Kbuild instead.

VM := tools/testing/vm
SELFTESTS := tools/testing/selftests/rdma
ENTER := $(VM)/enter
JOBS := -j$(shell nproc)

DRIVER ?= ferroce
KERNEL := stock
export FERROCE_KERNEL := $(KERNEL)
# What a guest needs to have been built.
GUEST := programs $(if $(filter ferroce,$(DRIVER) $(PEER)),module)
BOOT := $(VM)/boot -d $(DRIVER) $(if $(PEER),-p $(PEER))

# These reach their programs as typed: neither make nor a shell expands them.
override CMD := $(value CMD)
override ONLY := $(value ONLY)
export CMD ONLY

MAKEFLAGS += --no-print-directory
.NOTPARALLEL:
.PHONY: help module programs run shell test test-all bench profile lint fmt clean

help:
	@sed -n 's/^## \?//p' Makefile

## In a guest (the first use sets up a Debian tree in ~/.cache/ferroce):
##   make run          show RDMA traffic between two hosts
##     CMD='...'       run this instead [DIR=folder] [TIMEOUT=seconds]
run: $(GUEST)
	@$(BOOT) -H -t $(or $(TIMEOUT),600) $(if $(DIR),-C "$(DIR)") "$${CMD:-source /ferroce/$(VM)/demo.sh}"

##   make shell        open a shell with those two hosts ready
shell: $(GUEST)
	@$(BOOT) -H $(if $(DIR),-C "$(DIR)")

##   make test         run the tests [TESTS='name ...'] [ONLY=case-regex] [V=1]
##   make test-all     the slow ones too
test test-all: $(GUEST)
	@$(SELFTESTS)/run_tests -d $(DRIVER) -o "$$ONLY" $(if $(V),-v) \
		$(if $(filter test-all,$@),-a) $(TESTS)

##   make bench        compare with the C driver, siw and TCP [CASES='name ...']
##                     [ROUNDS=3] [WITH='ferroce c siw tcp']; CASES=list names them
##   make profile CASES=name   show where the kernel spends a case's time
bench profile: $(GUEST)
	@tools/testing/bench/run $(if $(filter profile,$@),--profile --rounds 1 --with $(DRIVER)) \
		$(if $(ROUNDS),--rounds $(ROUNDS)) $(if $(WITH),--with '$(WITH)') $(CASES)

##   DRIVER=c uses the kernel's C driver; PEER=c or ferroce puts host b of
##   run and shell in a second guest; KERNEL=debug boots the checking kernel.
##
## For developers:
##   make module       build the module for the guest [CLIPPY=1]
module:
ifdef CLIPPY
	@$(ENTER) tools/testing/lint clippy_module
else
	@$(ENTER) make -s $(JOBS) -C /usr/src/kernel-build M=/ferroce MO=/ferroce/build/module \
		CONFIG_DEBUG_INFO_BTF_MODULES= modules
endif

programs:
	@$(ENTER) make -s $(JOBS) -C $(SELFTESTS) OUTPUT=/ferroce/build/selftests

##   make lint         run the linters [LINTERS='name ...']
lint:
	@$(ENTER) tools/testing/lint $(LINTERS)

##   make fmt          format the Rust and Python sources
fmt:
	@$(ENTER) tools/testing/lint --format

##   make clean        remove what was built
clean:
	rm -rf build
