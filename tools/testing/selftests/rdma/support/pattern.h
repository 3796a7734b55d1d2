/* SPDX-License-Identifier: GPL-2.0 */
/* Test data in which every word depends on a seed and on its position. */
#ifndef SUPPORT_PATTERN_H
#define SUPPORT_PATTERN_H

#include "check.h"

uint64_t pattern_word(uint64_t seed, size_t index);
void pattern_fill(void *buffer, size_t length, uint64_t seed);
/* Returns the offset of the first wrong byte, or @length if there is none. */
size_t pattern_match(const void *buffer, size_t length, uint64_t seed);
/* The next of a sequence of numbers that is the same in every run. */
uint64_t random_word(void);
#define PICK(...) ({							\
	const uint64_t choices[] = { __VA_ARGS__ };			\
	choices[random_word() % (sizeof(choices) / sizeof(uint64_t))];	\
})

bool all_zero(const void *buffer, size_t length);

#define CHECK_PATTERN(buffer, length, seed)				\
	do {								\
		size_t checked = (length);				\
									\
		CHECK_EQ(pattern_match(buffer, checked, seed), checked); \
	} while (0)

#endif
