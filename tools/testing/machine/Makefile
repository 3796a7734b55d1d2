# SPDX-License-Identifier: GPL-2.0
#
# Programs that pass on any Linux machine, and so must pass under `ferroce run`.

OUTPUT ?= $(CURDIR)/../../../build/machine
KERNEL_SOURCE ?= /usr/src/kernel-build/source
SUPPORT := ../selftests/rdma/support

CFLAGS += -O2 -g -Wall -Wextra -Werror -D_GNU_SOURCE -pthread -I$(SUPPORT)
CFLAGS += -isystem $(KERNEL_SOURCE)/tools/testing/selftests

.PHONY: all
all: $(patsubst %.c,$(OUTPUT)/%,$(wildcard *.c))

$(OUTPUT)/%: %.c machine.h $(SUPPORT)/check.c $(SUPPORT)/child.c
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -o $@ $(filter %.c,$^)
