// Times one MPI collective on floats, as weft colltest does: out of place, with sizes
// as nccl-tests counts them. Rank 0 prints the slowest rank's mean, in microseconds.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct work {
	float *send, *recv;
	int total, block; // elements in the larger buffer, and in a rank's part of it
};

#define WORLD MPI_COMM_WORLD

static void all_reduce(struct work w) { MPI_Allreduce(w.send, w.recv, w.total, MPI_FLOAT, MPI_SUM, WORLD); }
static void reduce(struct work w) { MPI_Reduce(w.send, w.recv, w.total, MPI_FLOAT, MPI_SUM, 0, WORLD); }
static void reduce_scatter(struct work w) { MPI_Reduce_scatter_block(w.send, w.recv, w.block, MPI_FLOAT, MPI_SUM, WORLD); }
static void all_gather(struct work w) { MPI_Allgather(w.send, w.block, MPI_FLOAT, w.recv, w.block, MPI_FLOAT, WORLD); }
static void broadcast(struct work w) { MPI_Bcast(w.recv, w.total, MPI_FLOAT, 0, WORLD); }
static void alltoall(struct work w) { MPI_Alltoall(w.send, w.block, MPI_FLOAT, w.recv, w.block, MPI_FLOAT, WORLD); }

typedef void collective(struct work);

static collective *find(const char *name) {
#define MATCH(f) if (strcmp(name, #f) == 0) return f
	MATCH(all_reduce);
	MATCH(reduce);
	MATCH(reduce_scatter);
	MATCH(all_gather);
	MATCH(broadcast);
	MATCH(alltoall);
	return NULL;
}

// filled returns count floats. It writes every page, so that none is the kernel's shared zero page.
static float *filled(int count) {
	float *values = malloc(count * sizeof *values);
	if (values == NULL)
		MPI_Abort(WORLD, 1);
	for (int i = 0; i < count; i++)
		values[i] = i % 251;
	return values;
}

static double seconds_for(collective *call, struct work w, long times) {
	MPI_Barrier(WORLD);
	double began = MPI_Wtime();
	while (times-- > 0)
		call(w);
	return MPI_Wtime() - began;
}

int main(int argc, char **argv) {
	collective *call = argc == 5 ? find(argv[1]) : NULL;
	if (call == NULL || atol(argv[2]) < (long)sizeof(float) || atol(argv[3]) < 1) {
		fprintf(stderr, "usage: %s COLLECTIVE BYTES ITERATIONS WARMUP\n", argv[0]);
		return 2;
	}
	int rank, size, total = atol(argv[2]) / sizeof(float);
	long iterations = atol(argv[3]);
	MPI_Init(NULL, NULL);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &size);

	struct work w = {filled(total), filled(total), total, total / size};
	seconds_for(call, w, atol(argv[4]));
	double mean = seconds_for(call, w, iterations) / iterations;
	MPI_Allreduce(MPI_IN_PLACE, &mean, 1, MPI_DOUBLE, MPI_MAX, WORLD);
	if (rank == 0)
		printf("%.4f\n", mean * 1e6);
	return MPI_Finalize();
}
