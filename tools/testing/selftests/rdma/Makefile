# SPDX-License-Identifier: GPL-2.0
#
# Each NAME.c here is a program, which tests find on their PATH. The C files in
# support/ are linked into all of them.

OUTPUT ?= $(CURDIR)/../../../../build/selftests
KERNEL_SOURCE ?= /usr/src/kernel-build/source

CFLAGS += -O2 -g -Wall -Wextra -Werror -D_GNU_SOURCE -pthread
CFLAGS += -isystem $(KERNEL_SOURCE)/tools/testing/selftests
LDLIBS += -libverbs -lrdmacm

HEADERS := $(wildcard *.h support/*.h)
SHARED := $(patsubst %.c,$(OUTPUT)/%.o,$(wildcard support/*.c))
MPI_PROGRAMS := $(patsubst %.c,$(OUTPUT)/%,$(wildcard mpi_*.c))
PROGRAMS := $(filter-out $(MPI_PROGRAMS),$(patsubst %.c,$(OUTPUT)/%,$(wildcard *.c)))

.PHONY: all without-mpi
all: $(PROGRAMS) $(MPI_PROGRAMS)
without-mpi: $(PROGRAMS)

$(SHARED): $(OUTPUT)/%.o: %.c $(HEADERS)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -c -o $@ $<

$(PROGRAMS): $(OUTPUT)/%: %.c $(SHARED) $(HEADERS)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $< $(SHARED) $(LDLIBS)

$(MPI_PROGRAMS): $(OUTPUT)/%: %.c
	@mkdir -p $(@D)
	mpicc $(CFLAGS) -o $@ $<
