// Ranks that die or disagree, and calls that are refused.
#include "harness.h"

// watch is a watchdog thread. It returns the first failure that it sees.
static void *watch(void *comm) {
	ncclResult_t state;
	while ((state = wait_ready(comm)) == ncclSuccess)
		usleep(1000);
	return (void *)(uintptr_t)state;
}

static void sleep_for_ever(void *unused) {
	(void)unused;
	for (;;)
		pause();
}

SCENARIO(a_killed_rank_is_named, 3) {
	stream_buffers b = open_buffers(0);
	ncclComm_t comm = join(), rest;
	ncclWindow_t window;
	OK(ncclCommWindowRegister(comm, b.recv, BUFFER_SIZE, &window, NCCL_WIN_COLL_SYMMETRIC));
	REQUIRE(sum_of(&b, comm, 1) == 3);
	barrier();
	if (rank == 0) {
		usleep(20000);
		crash();
	}

	pthread_t watchdog;
	void *state;
	pthread_create(&watchdog, NULL, watch, comm);
	ncclResult_t result = all_reduce_one(&b, comm);
	REQUIRE(result == ncclSuccess || result == ncclRemoteError);
	pthread_join(watchdog, &state);
	FAILS(wait_ready(comm), ncclRemoteError, "rank 0 is dead");
	FAILS((ncclResult_t)(uintptr_t)state, ncclRemoteError, "rank 0 is dead");
	FAILS(all_reduce_one(&b, comm), ncclRemoteError, "ncclAllReduce: AllReduce");
	OK(ncclCommWindowDeregister(comm, window));

	OK(ncclCommShrink(comm, (int[]){0}, 1, &rest, NULL, NCCL_SHRINK_ABORT));
	OK(wait_ready(comm));
	await_stream(&b); // the revoke has released it
	OK(ncclCommAbort(comm));
	REQUIRE(has_rank_and_size(rest, rank - 1, 2) && sum_of(&b, rest, rank) == 3);
	OK(ncclCommDestroy(rest));
}

SCENARIO(a_failed_call_holds_its_stream_until_the_abort, 2) {
	stream_buffers b = open_buffers(0);
	ncclComm_t comm = join();
	REQUIRE(sum_of(&b, comm, 1) == 2);
	if (rank == 1) // its stream never reaches the call
		CU(cuLaunchHostFunc(b.stream, sleep_for_ever, NULL));
	OK(all_reduce_one(&b, comm));
	barrier();
	if (rank == 1)
		crash();
	FAILS((ncclResult_t)(uintptr_t)watch(comm), ncclRemoteError, "rank 1 is dead");
	for (int i = 0; i < 100; i++, usleep(2000))
		REQUIRE(cuStreamQuery(b.stream) == CUDA_ERROR_NOT_READY);
	OK(ncclCommAbort(comm));
	REQUIRE(get(&b) == -1);
}

static void *abort_soon(void *comm) {
	usleep(50000);
	OK(ncclCommAbort(comm));
	return NULL;
}

SCENARIO(another_thread_aborts, 2) {
	stream_buffers b = open_buffers(0);
	ncclComm_t comm = join(), second = join(), part;
	if (rank == 0) {
		pthread_t watchdog;
		pthread_create(&watchdog, NULL, abort_soon, comm);
		all_reduce_one(&b, comm); // the peer never calls, so either this call or the stream blocks
		await_stream(&b);
		pthread_join(watchdog, NULL);
		FAILS(all_reduce_one(&b, comm), ncclInvalidArgument, "destroyed or aborted");

		pthread_create(&watchdog, NULL, abort_soon, second);
		REQUIRE(ncclCommSplit(second, 0, 0, &part, NULL) != ncclSuccess && !part);
		pthread_join(watchdog, NULL);
	}
	barrier();
	if (rank == 1) {
		// ncclCommDestroy returns a failure that the program has not yet seen.
		ncclResult_t result = all_reduce_one(&b, comm);
		FAILS(result == ncclSuccess ? ncclCommDestroy(comm) : result, ncclRemoteError, "rank 0");
	}
}

// await_failure polls a communicator until it has an error. With peer kernels, that comes after the call has returned.
static ncclResult_t await_failure(ncclComm_t comm) {
	ncclResult_t state;
	while ((state = wait_ready(comm)) == ncclSuccess)
		usleep(200);
	return state;
}

SCENARIO(a_rank_that_never_calls_is_named, 2) {
	stream_buffers b = open_buffers(0);
	if (rank == 0)
		setenv("WEFT_NCCL_TIMEOUT", "200ms", 1);
	ncclComm_t comm = join();
	if (rank == 0) {
		all_reduce_one(&b, comm);
		FAILS(await_failure(comm), ncclRemoteError, "rank 1 is absent");
		await_stream(&b);
	}
	barrier();
	OK(ncclCommAbort(comm));
}

SCENARIO(ranks_disagree, 2) {
	stream_buffers b = open_buffers(0);
	ncclComm_t comm = join();
	ncclAllReduce(b.send, b.recv, 100 + rank, ncclFloat32, ncclSum, comm, b.stream);
	FAILS(await_failure(comm), ncclInvalidUsage, "ranks disagree");
	FAILS(ncclCommFinalize(comm), ncclInvalidUsage, "101");
	OK(ncclCommDestroy(comm));
	await_stream(&b);
}

// If the empty receive were dropped, the next receive would get the first message.
SCENARIO(an_empty_receive_matches_one_send, 2) {
	stream_buffers b = open_buffers(0);
	ncclComm_t comm = join();
	if (rank == 0) {
		ncclSend(b.send, 1, ncclInt32, 1, comm, b.stream);
	} else {
		ncclRecv(NULL, 0, ncclInt32, 0, comm, b.stream);
		FAILS(await_failure(comm), ncclInvalidUsage, "ranks disagree");
	}
	barrier();
	OK(ncclCommAbort(comm));
	await_stream(&b);
}

static void *end_group(void *unused) {
	FAILS(ncclGroupEnd(), ncclInvalidUsage, "no open group");
	return unused;
}

static void refuse_transfers(stream_buffers *b, ncclComm_t comm) {
	CUstream s = b->stream;
	void *graph;
	CU(cuStreamBeginCapture_v2(s, 0));
	FAILS(ncclAllReduce(b->input, b->output, 1, ncclInt32, ncclSum, comm, s), ncclInvalidUsage, "CUDA memory");
	CU(cuStreamEndCapture(s, &graph));

	FAILS(all_reduce_one(b, NULL), ncclInvalidArgument, "communicator is NULL");
	FAILS(ncclAllReduce(NULL, b->recv, 1, ncclInt32, ncclSum, comm, s), ncclInvalidArgument, "the send buffer");
	FAILS(ncclAllGather(b->send, b->recv, BUFFER_SIZE, ncclInt32, comm, s), ncclInvalidArgument, "past the end");
	FAILS(ncclAllGather(b->send, b->recv, SIZE_MAX / 4 + 2, ncclInt32, comm, s), ncclInvalidArgument, "too large");
	FAILS(ncclAllReduce(b->send, b->recv, 1, ncclNumTypes, ncclSum, comm, s), ncclInvalidArgument, "12 is not a data type");
	FAILS(ncclAllReduce(b->send, b->recv, 1, ncclInt32, ncclMaxRedOp, comm, s), ncclInvalidArgument, "not a reduction");
	FAILS(ncclBcast(b->send, 1, ncclInt32, -1, comm, s), ncclInvalidArgument, "has no rank -1");

	ncclRedOp_t sum;
	FAILS(ncclRedOpCreatePreMulSum(&sum, b->send, ncclInt32, ncclScalarHostImmediate, comm), ncclInvalidArgument, "not in host memory");
	OK(ncclRedOpCreatePreMulSum(&sum, (int[]){1}, ncclInt32, ncclScalarHostImmediate, comm));
	FAILS(ncclAllReduce(b->send, b->recv, 1, ncclFloat32, sum, comm, s), ncclInvalidArgument, "made for int32");
	OK(ncclRedOpDestroy(sum, comm));
	FAILS(ncclRedOpDestroy(sum, comm), ncclInvalidArgument, "not a pre-multiplied sum");

	// One bad call drops its whole group, which belongs to one thread.
	pthread_t other;
	ncclComm_t uncreated;
	ncclUniqueId id;
	OK(ncclGetUniqueId(&id));
	OK(ncclGroupStart());
	OK(all_reduce_one(b, comm));
	OK(ncclCommInitRank(&uncreated, 2, id, 0));
	pthread_create(&other, NULL, end_group, NULL);
	pthread_join(other, NULL);
	REQUIRE(ncclSend(b->send, 1, ncclInt32, 2, comm, s) == ncclInvalidArgument);
	FAILS(ncclGroupEnd(), ncclInvalidArgument, "ncclSend: a communicator of size 2 has no rank 2");
	FAILS(wait_ready(uncreated), ncclInvalidUsage, "never created");
	OK(ncclCommDestroy(uncreated));

	OK(ncclGroupStart());
	OK(all_reduce_one(b, comm));
	FAILS(ncclGroupSimulateEnd(NULL), ncclInvalidUsage, "does not support estimating");
	end_group(NULL);
}

static void refuse_the_rest(ncclComm_t comm) {
	char scratch[256] = "";
	// A refused function reads no argument, so each can be called with none.
#define REFUSED(result, name, parameters) FAILS(((result(*)(void))(void *)name)(), ncclInvalidUsage, #name ": Weft does not support");
	NCCL_CONFIG_COLLECTIVES(REFUSED) NCCL_PARAMETER_FUNCTIONS(REFUSED) NCCL_DEVICE_FUNCTIONS(REFUSED) NCCL_SCRATCH_FUNCTIONS(REFUSED)
	FAILS(ncclSetEncryption(NULL), ncclInvalidUsage, "WEFT_ENCRYPT");
	FAILS(ncclTeamCftMultimem(comm).nRanks, 0, "ncclTeamCftMultimem: Weft does not support NCCL's device-side API");
	FAILS(ncclLLA2ACalcSlots(1, 1), -1, "ncclLLA2ACalcSlots");

	ncclComm_t made;
	ncclUniqueId id = {{0}};
	ncclConfig_t config = config_with(2);
	FAILS(ncclCommInitRank(&made, 1, id, 0), ncclInvalidArgument, "not from Weft's ncclGetUniqueId");
	FAILS(ncclCommInitRank(&made, 1, id, 1), ncclInvalidArgument, "no rank 1 of 1");
	FAILS(ncclCommInitRank(NULL, 1, id, 0), ncclInvalidArgument, "`newcomm` is NULL");
	FAILS(ncclCommSplit(comm, 0, 0, &made, &config), ncclInvalidArgument, "neither 0 nor 1");
	config.magic = 0;
	FAILS(ncclCommSplit(comm, 0, 0, &made, &config), ncclInvalidArgument, "NCCL_CONFIG_INITIALIZER");
	FAILS(ncclCommShrink(comm, (int[]){0}, 1, &made, NULL, 0), ncclInvalidArgument, "cannot exclude rank 0");
	FAILS(ncclCommInitAll(&made, 1, (int[]){99}), ncclInvalidArgument, "no device 99");
	REQUIRE(!made);

	void *memory;
	FAILS(ncclMemAlloc(&memory, (size_t)1 << 46), ncclUnhandledCudaError, "CUDA_ERROR_OUT_OF_MEMORY");
	FAILS(ncclMemFree(scratch), ncclInvalidArgument, "not from ncclMemAlloc");
}

SCENARIO(rejected_calls_leave_the_communicator_usable, 2) {
	stream_buffers b = open_buffers(0);
	ncclComm_t comm = join();
	if (rank == 0) {
		refuse_transfers(&b, comm);
		refuse_the_rest(comm);
	}
	REQUIRE(sum_of(&b, comm, 2) == 4);
	OK(ncclCommFinalize(comm));
	FAILS(all_reduce_one(&b, comm), ncclInvalidUsage, "was finalized");
	OK(ncclCommDestroy(comm));
	FAILS(ncclCommDestroy(comm), ncclInvalidArgument, "destroyed or aborted");
}
