// SPDX-License-Identifier: GPL-2.0
/*
 * Prints the MiB a second at which one core does the least that both ends of a transfer must
 * do: each copies every packet, and computes its CRC. The messages are of 1 MiB.
 */
#include <libdeflate.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#define MESSAGE (1 << 20)
#define BATCH (64 << 10)
#define PAYLOAD 1024
#define HEADER 12
#define PACKET (HEADER + PAYLOAD + 4)
#define SECONDS 2

static char source[MESSAGE], target[MESSAGE], wire[BATCH / PAYLOAD][PACKET];

static double seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec + now.tv_nsec / 1e9;
}

/* Returns whether the CRCs of both ends agree. */
static int transfer_batch(char *to, const char *from)
{
	uint32_t difference = 0;

	for (int n = 0; n < BATCH / PAYLOAD; n++) {
		memcpy(wire[n] + HEADER, from + n * PAYLOAD, PAYLOAD);
		difference += libdeflate_crc32(0, wire[n], HEADER + PAYLOAD);
	}
	for (int n = 0; n < BATCH / PAYLOAD; n++) {
		difference -= libdeflate_crc32(0, wire[n], HEADER + PAYLOAD);
		memcpy(to + n * PAYLOAD, wire[n] + HEADER, PAYLOAD);
	}
	return difference == 0;
}

int main(void)
{
	double start = seconds();
	int messages = 0;

	memset(source, 1, MESSAGE);
	for (; seconds() - start < SECONDS; messages++) {
		for (int offset = 0; offset < MESSAGE; offset += BATCH) {
			if (!transfer_batch(target + offset, source + offset))
				return 1;
		}
	}
	printf("%f\n", messages / (seconds() - start));
	return !!memcmp(source, target, MESSAGE);
}
