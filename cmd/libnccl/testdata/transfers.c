// Collectives, sends and groups.
#include "harness.h"

static const struct { int size, fraction, bias; } formats[ncclNumTypes] = {
	[ncclInt8] = {1}, [ncclUint8] = {1}, [ncclInt32] = {4}, [ncclUint32] = {4}, [ncclInt64] = {8}, [ncclUint64] = {8},
	[ncclFloat16] = {2, 10, 15}, [ncclFloat32] = {4, 23, 127}, [ncclFloat64] = {8, 52, 1023},
	[ncclBfloat16] = {2, 7, 127}, [ncclFloat8e4m3] = {1, 3, 7}, [ncclFloat8e5m2] = {1, 2, 15},
};

// encode takes any integer for an integer type, and otherwise a positive one that the type can hold.
static uint64_t encode(ncclDataType_t type, int64_t value) {
	int fraction = formats[type].fraction, exponent = 63 - __builtin_clzll(value);
	return !fraction ? (uint64_t)value : ((uint64_t)(exponent + formats[type].bias - 1) << fraction) + ((uint64_t)value << fraction >> exponent);
}

// reduces_to gives each of a few elements the ranks' three values, in turns.
static bool reduces_to(lane *l, ncclComm_t comm, ncclDataType_t type, ncclRedOp_t op, const int values[3], int wanted) {
	enum { COUNT = 5 };
	int size = formats[type].size;
	for (int i = 0; i < COUNT; i++)
		memcpy(l->input + i * size, (uint64_t[]){encode(type, values[(rank + i) % 3])}, size);
	upload(l, l->send, COUNT * size);
	OK(ncclAllReduce(l->send, l->recv, COUNT, type, op, comm, l->stream));
	char *got = download(l, l->recv, COUNT * size + 1);
	for (int i = 0; i < COUNT; i++)
		if (memcmp(got + i * size, (uint64_t[]){encode(type, wanted)}, size) != 0)
			return false;
	return got[COUNT * size] == (char)0xee;
}

SCENARIO(every_type_and_reduction, 3) {
	lane l = open_lane(0), scalars = open_lane(0);
	ncclComm_t comm = join();
	const int results[] = {[ncclSum] = 12, [ncclProd] = 32, [ncclMax] = 8, [ncclMin] = 2, [ncclAvg] = 4};
	for (ncclDataType_t type = 0; type < ncclNumTypes; type++) {
		for (ncclRedOp_t op = 0; op < ncclNumOps; op++)
			REQUIRE(reduces_to(&l, comm, type, op, (int[]){2, 2, 8}, results[op]));
		bool integer = type <= ncclUint64, is_signed = integer && type % 2 == 0;
		if (integer)
			REQUIRE(reduces_to(&l, comm, type, ncclMin, (int[]){-1, 2, 3}, is_signed ? -1 : 2));

		ncclRedOp_t sum;
		uint64_t scalar = encode(type, integer && rank == 0 ? -1 : 1 << rank);
		OK(ncclRedOpCreatePreMulSum(&sum, &scalar, type, ncclScalarHostImmediate, comm));
		scalar = 0;
		REQUIRE(reduces_to(&l, comm, type, sum, (int[]){2, 2, 2}, integer ? 10 : 14));
		OK(ncclRedOpDestroy(sum, comm));
	}

	// A scalar on the GPU counts as it is when the stream gets to the call.
	ncclRedOp_t sum;
	OK(ncclRedOpCreatePreMulSum(&sum, scalars.send, ncclFloat32, ncclScalarDevice, comm));
	scalars.stream = l.stream;
	for (int factor = 1; factor <= 2; factor++) {
		*(float *)scalars.input = factor;
		upload(&scalars, scalars.send, sizeof(float));
		REQUIRE(reduces_to(&l, comm, ncclFloat32, sum, (int[]){1, 2, 4}, 7 * factor));
	}
	OK(ncclCommDestroy(comm));
}

static int element(int of_rank, size_t i) { return (of_rank + 1) * 1000003 + i; }

static int total(size_t i) {
	int sum = 0;
	for (int r = 0; r < ranks; r++)
		sum += element(r, i);
	return sum;
}

static void *filled(lane *l, void *to, size_t count) {
	for (size_t i = 0; i < count; i++)
		((int *)l->input)[i] = element(rank, i);
	upload(l, to, count * sizeof(int));
	return to;
}

#define HOLDS(from, count, wanted) \
	do { \
		int *got = download(l, (char *)(from), (count) * sizeof(int)); \
		for (size_t i = 0; i < (count); i++) \
			REQUIRE(got[i] == (wanted)); \
	} while (0)

static void each_collective(lane *l, ncclComm_t comm, size_t n, bool in_place) {
	CUstream s = l->stream;
	int root = ranks - 1, *recv = (int *)l->recv, *send = in_place ? recv : (int *)l->send, *own = in_place ? recv + rank * n : NULL;
	bool is_root = rank == root;
	size_t all = ranks * n;

	OK(ncclAllReduce(filled(l, send, n), recv, n, ncclInt32, ncclSum, comm, s));
	HOLDS(recv, n, total(i));
	OK(ncclReduce(filled(l, send, n), is_root ? recv : NULL, n, ncclInt32, ncclSum, root, comm, s));
	HOLDS(recv, is_root * n, total(i));
	OK(ncclReduceScatter(filled(l, send, all), own ?: recv, n, ncclInt32, ncclSum, comm, s));
	HOLDS(own ?: recv, n, total(rank * n + i));
	filled(l, send, n);
	OK(in_place ? ncclBcast(recv, n, ncclInt32, root, comm, s) : ncclBroadcast(is_root ? send : NULL, recv, n, ncclInt32, root, comm, s));
	HOLDS(recv, n, element(root, i));
	OK(ncclAllGather(filled(l, own ?: send, n), recv, n, ncclInt32, comm, s));
	HOLDS(recv, all, element(i / n, i % n));
	OK(ncclAlltoAll(filled(l, send, all), recv, n, ncclInt32, comm, s));
	HOLDS(recv, all, element(i / n, rank * n + i % n));
	OK(ncclGather(filled(l, own ?: send, n), is_root ? recv : NULL, n, ncclInt32, root, comm, s));
	HOLDS(recv, is_root * all, element(i / n, i % n));
	filled(l, send, all);
	OK(ncclScatter(is_root ? send : NULL, own ?: recv, n, ncclInt32, root, comm, s));
	HOLDS(own ?: recv, n, element(root, rank * n + i));
}

// This is an all-to-all in which every rank, itself included, first sends.
static void exchange(lane *l, ncclComm_t comm, size_t n) {
	int *send = filled(l, l->send, ranks * n), *recv = (int *)l->recv;
	OK(ncclGroupStart());
	for (int peer = 0; peer < ranks; peer++)
		OK(ncclSend(send + peer * n, n, ncclInt32, peer, comm, l->stream));
	for (int peer = 0; peer < ranks; peer++)
		OK(ncclRecv(recv + peer * n, n, ncclInt32, peer, comm, l->stream));
	OK(ncclGroupEnd());
	HOLDS(recv, ranks * n, element(i / n, rank * n + i % n));
}

static void every_call(int device) {
	lane l = open_lane(device);
	ncclComm_t comm = join();
	int its_device;
	OK(ncclCommCuDevice(comm, &its_device));
	REQUIRE(has_place(comm, rank, ranks) && its_device == device_or_first(device));
	for (size_t n = 3; n < 100000; n *= 20001) {
		each_collective(&l, comm, n, false);
		each_collective(&l, comm, n, true);
		exchange(&l, comm, n);
	}
	OK(ncclAllReduce(NULL, NULL, 0, ncclInt32, ncclSum, comm, l.stream));
	OK(ncclCommFinalize(comm));
	OK(ncclCommDestroy(comm));
	OK(ncclMemFree(l.recv));
}

SCENARIO(every_call_on_shared_and_separate_gpus, 3) { every_call(rank / 2); }
SCENARIO(every_call_of_two_ranks, 2) { every_call(0); }
SCENARIO(every_call_of_a_lone_rank, 1) { every_call(1); }

SCENARIO(registered_memory, 2) {
	lane l = open_lane(0);
	ncclComm_t comm = join();
	ncclWindow_t windows[2];
	void *handle;
	OK(ncclGroupStart());
	OK(ncclCommWindowRegister(comm, l.send, ROOM, &windows[0], NCCL_WIN_COLL_SYMMETRIC));
	OK(ncclCommSymmetricRegister(comm, l.recv, ROOM, &windows[1], NCCL_WIN_COLL_SYMMETRIC));
	OK(ncclCommRegister(comm, l.send, ROOM, &handle));
	OK(ncclGroupEnd());
	REQUIRE(windows[0] && windows[1] && handle && (uintptr_t)l.recv % 4096 == 0);
	each_collective(&l, comm, 1000, false);
	each_collective(&l, comm, 1000, true);

	// Each rank ends its windows alone, and in an order of its own.
	for (int turn = 0; turn < ranks; turn++, meet())
		if (turn == rank) {
			OK(ncclCommWindowDeregister(comm, windows[rank]));
			OK(ncclCommSymmetricDeregister(comm, windows[1 - rank]));
			OK(ncclCommDeregister(comm, handle));
		}
	FAILS(ncclCommWindowDeregister(comm, windows[0]), ncclInvalidUsage, "is not registered");
	FAILS(ncclCommRegister(comm, l.send, 1 << 30, &handle), ncclInvalidArgument, "past the end");
	REQUIRE(sum_of(&l, comm, 4) == 8);
	OK(ncclCommDestroy(comm));
}

static void wait_for_flag(void *flag) {
	while (!__atomic_load_n((bool *)flag, __ATOMIC_ACQUIRE))
		usleep(200);
}

SCENARIO(calls_never_wait_for_the_gpu, 2) {
	lane l = open_lane(0);
	ncclComm_t comm = join();
	static bool released;
	ncclRedOp_t scaled;
	OK(ncclRedOpCreatePreMulSum(&scaled, l.recv, ncclInt32, ncclScalarDevice, comm));
	put(&l, 1);
	CU(cuLaunchHostFunc(l.stream, wait_for_flag, &released));
	OK(add_up(&l, comm));
	OK(ncclAllReduce(l.recv, l.send, 1, ncclInt32, scaled, comm, l.stream));
	OK(add_up(&l, comm));
	for (int i = 0; i < 4; i++)
		OK(ncclAllReduce(l.recv, l.recv, 1, ncclInt32, ncclSum, comm, l.stream));
	meet();
	__atomic_store_n(&released, true, __ATOMIC_RELEASE);
	OK(ncclCommDestroy(comm)); // this one does
	REQUIRE(get(&l) == 256);
}

SCENARIO(a_group_spans_communicators_in_any_order, 2) {
	lane lanes[] = {open_lane(0), open_lane(0)};
	ncclComm_t comms[] = {join(), join()};
	ncclRedOp_t triple;
	OK(ncclRedOpCreatePreMulSum(&triple, (int[]){3}, ncclInt32, ncclScalarHostImmediate, comms[1]));
	OK(ncclGroupStart());
	for (int i = rank; i < rank + 2; i++) {
		lane *l = &lanes[i % 2];
		OK(ncclGroupStart());
		OK(ncclAllReduce(l->send, l->recv, 1, ncclInt32, i % 2 ? triple : ncclSum, comms[i % 2], l->stream));
		OK(ncclGroupEnd());
		put(l, 10 + rank); // nothing is on the stream before the outermost end
	}
	OK(ncclRedOpDestroy(triple, comms[1]));
	OK(ncclGroupEnd());
	REQUIRE(get(&lanes[0]) == 21 && get(&lanes[1]) == 63);

	lane *l = &lanes[0];
	l->stream = NULL; // the default one
	put(l, 5);
	OK(rank == 0 ? ncclSend(l->send, 1, ncclInt32, 1, comms[0], NULL) : ncclRecv(l->recv, 1, ncclInt32, 0, comms[0], NULL));
	REQUIRE((get(l) == 5) == (rank == 1));
	OK(ncclCommDestroy(comms[rank]));
	OK(ncclCommDestroy(comms[1 - rank]));
}
