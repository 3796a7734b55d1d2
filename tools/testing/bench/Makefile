# SPDX-License-Identifier: GPL-2.0
#
# The benchmark's own programs. `run` sets OUTPUT.

CFLAGS := -g -Wall -Werror

all: $(addprefix $(OUTPUT)/,costs limit posts)

# Unoptimized, posts keeps the frames of its stack.
$(OUTPUT)/costs $(OUTPUT)/limit: CFLAGS += -O2
$(OUTPUT)/limit: LDLIBS := -ldeflate
$(OUTPUT)/posts: LDLIBS := -libverbs

$(OUTPUT)/%: %.c
	$(CC) $(CFLAGS) -o $@ $< $(LDLIBS)
