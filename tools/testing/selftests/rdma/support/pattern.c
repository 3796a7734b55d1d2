// SPDX-License-Identifier: GPL-2.0
#include "pattern.h"

uint64_t pattern_word(uint64_t seed, size_t index)
{
	return (seed + 1) * 0xd6e8feb86659fd93 + index * 0x9e3779b97f4a7c15;
}

uint64_t random_word(void)
{
	static __thread size_t drawn;
	uint64_t word = pattern_word(0x5eed, drawn++);

	word = (word ^ word >> 32) * 0xd6e8feb86659fd93;
	return word ^ word >> 32;
}

void pattern_fill(void *buffer, size_t length, uint64_t seed)
{
	uint8_t *bytes = buffer;
	uint64_t word;
	size_t i;

	for (i = 0; i < length / 8; i++) {
		word = pattern_word(seed, i);
		memcpy(bytes + i * 8, &word, 8);
	}
	word = pattern_word(seed, i);
	memcpy(bytes + i * 8, &word, length % 8);
}

size_t pattern_match(const void *buffer, size_t length, uint64_t seed)
{
	const uint8_t *bytes = buffer;
	size_t i, offset;
	uint64_t word;

	for (i = 0; i < length / 8; i++) {
		memcpy(&word, bytes + i * 8, 8);
		if (word != pattern_word(seed, i))
			break;
	}
	word = pattern_word(seed, i);
	for (offset = i * 8; offset < length; offset++)
		if (bytes[offset] != ((uint8_t *)&word)[offset % 8])
			break;
	return offset;
}

bool all_zero(const void *buffer, size_t length)
{
	const uint8_t *bytes = buffer;

	return !length || (!bytes[0] && !memcmp(bytes, bytes + 1, length - 1));
}
