// SPDX-License-Identifier: GPL-2.0
/* Sums arrays over all ranks, at sizes that take both the eager and the rendezvous path. */
#include <mpi.h>
#include <stdio.h>

#define LARGEST (1 << 16)

static long values[LARGEST];

int main(int argc, char **argv)
{
	int rank, ranks;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	for (int count = 1; count <= LARGEST; count *= 16) {
		for (long i = 0; i < count; i++)
			values[i] = (rank + 1) * (i + count);
		MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
		for (long i = 0; i < count; i++) {
			if (values[i] == ranks * (ranks + 1) / 2 * (i + count))
				continue;
			printf("rank %d: element %ld of %d is wrong\n", rank, i, count);
			MPI_Abort(MPI_COMM_WORLD, 1);
		}
	}
	printf("rank %d of %d: all sums are right\n", rank, ranks);
	return MPI_Finalize();
}
