// Ranks that die or disagree, and calls that are refused.
#include "harness.h"

// watch is a watchdog's thread. It returns what it first sees of a failure.
static void *watch(void *comm) {
	ncclResult_t state;
	while ((state = settle(comm)) == ncclSuccess)
		usleep(1000);
	return (void *)(uintptr_t)state;
}

SCENARIO(a_killed_rank_is_named, 3) {
	lane l = open_lane(0);
	ncclComm_t comm = join(), rest;
	ncclWindow_t window;
	OK(ncclCommWindowRegister(comm, l.recv, ROOM, &window, NCCL_WIN_COLL_SYMMETRIC));
	REQUIRE(sum_of(&l, comm, 1) == 3);
	meet();
	if (rank == 0) {
		usleep(20000);
		crash();
	}

	pthread_t watchdog;
	void *state;
	pthread_create(&watchdog, NULL, watch, comm);
	ncclResult_t result = add_up(&l, comm);
	REQUIRE(result == ncclSuccess || result == ncclRemoteError);
	await_stream(&l);
	FAILS(settle(comm), ncclRemoteError, "rank 0 is dead"); // by the time that the stream goes on
	pthread_join(watchdog, &state);
	FAILS((ncclResult_t)(uintptr_t)state, ncclRemoteError, "rank 0 is dead");
	FAILS(add_up(&l, comm), ncclRemoteError, "ncclAllReduce: AllReduce");
	OK(ncclCommWindowDeregister(comm, window));

	OK(ncclCommShrink(comm, (int[]){0}, 1, &rest, NULL, NCCL_SHRINK_ABORT));
	OK(settle(comm));
	OK(ncclCommAbort(comm));
	REQUIRE(has_place(rest, rank - 1, 2) && sum_of(&l, rest, rank) == 3);
	OK(ncclCommDestroy(rest));
}

static void *abort_soon(void *comm) {
	usleep(50000);
	OK(ncclCommAbort(comm));
	return NULL;
}

SCENARIO(another_thread_aborts, 2) {
	lane l = open_lane(0);
	ncclComm_t comm = join(), second = join(), part;
	if (rank == 0) {
		pthread_t watchdog;
		pthread_create(&watchdog, NULL, abort_soon, comm);
		add_up(&l, comm); // it may wait for the peer, or leave that to the stream
		await_stream(&l);
		pthread_join(watchdog, NULL);
		FAILS(add_up(&l, comm), ncclInvalidArgument, "destroyed or aborted");

		pthread_create(&watchdog, NULL, abort_soon, second);
		REQUIRE(ncclCommSplit(second, 0, 0, &part, NULL) != ncclSuccess && !part);
		pthread_join(watchdog, NULL);
	}
	meet();
	if (rank == 1) {
		// A failure that the program has not seen is not lost with its communicator.
		ncclResult_t result = add_up(&l, comm);
		FAILS(result == ncclSuccess ? ncclCommDestroy(comm) : result, ncclRemoteError, "rank 0");
	}
}

SCENARIO(a_rank_that_never_calls_is_named, 2) {
	lane l = open_lane(0);
	if (rank == 0)
		setenv("WEFT_NCCL_TIMEOUT", "200ms", 1);
	ncclComm_t comm = join();
	if (rank == 0) {
		FAILS(add_up(&l, comm), ncclRemoteError, "rank 1 is absent");
		await_stream(&l);
	}
	meet();
	OK(ncclCommAbort(comm));
}

SCENARIO(ranks_disagree, 2) {
	lane l = open_lane(0);
	ncclComm_t comm = join();
	ncclAllReduce(l.send, l.recv, 100 + rank, ncclFloat32, ncclSum, comm, l.stream);
	await_stream(&l);
	FAILS(settle(comm), ncclInvalidUsage, "ranks disagree");
	FAILS(ncclCommFinalize(comm), ncclInvalidUsage, "101");
	OK(ncclCommDestroy(comm));
}

static void *end_group(void *unused) {
	FAILS(ncclGroupEnd(), ncclInvalidUsage, "no open group");
	return unused;
}

static void refuse_transfers(lane *l, ncclComm_t comm) {
	CUstream s = l->stream;
	void *graph;
	CU(cuStreamBeginCapture_v2(s, 0));
	FAILS(add_up(l, comm), ncclInvalidUsage, "does not support graph capture");
	CU(cuStreamEndCapture(s, &graph));

	FAILS(add_up(l, NULL), ncclInvalidArgument, "communicator is NULL");
	FAILS(ncclAllReduce(NULL, l->recv, 1, ncclInt32, ncclSum, comm, s), ncclInvalidArgument, "the send buffer");
	FAILS(ncclAllGather(l->send, l->recv, ROOM, ncclInt32, comm, s), ncclInvalidArgument, "past the end");
	FAILS(ncclAllGather(l->send, l->recv, SIZE_MAX / 4 + 2, ncclInt32, comm, s), ncclInvalidArgument, "too large");
	FAILS(ncclAllReduce(l->send, l->recv, 1, ncclNumTypes, ncclSum, comm, s), ncclInvalidArgument, "12 is not a data type");
	FAILS(ncclAllReduce(l->send, l->recv, 1, ncclInt32, ncclMaxRedOp, comm, s), ncclInvalidArgument, "not a reduction");
	FAILS(ncclBcast(l->send, 1, ncclInt32, -1, comm, s), ncclInvalidArgument, "has no rank -1");

	ncclRedOp_t sum;
	FAILS(ncclRedOpCreatePreMulSum(&sum, l->send, ncclInt32, ncclScalarHostImmediate, comm), ncclInvalidArgument, "not in host memory");
	OK(ncclRedOpCreatePreMulSum(&sum, (int[]){1}, ncclInt32, ncclScalarHostImmediate, comm));
	FAILS(ncclAllReduce(l->send, l->recv, 1, ncclFloat32, sum, comm, s), ncclInvalidArgument, "made for int32");
	OK(ncclRedOpDestroy(sum, comm));
	FAILS(ncclRedOpDestroy(sum, comm), ncclInvalidArgument, "not a pre-multiplied sum");

	// One bad call drops its whole group, which belongs to one thread.
	pthread_t other;
	ncclComm_t unmade;
	ncclUniqueId id;
	OK(ncclGetUniqueId(&id));
	OK(ncclGroupStart());
	OK(add_up(l, comm));
	OK(ncclCommInitRank(&unmade, 2, id, 0));
	pthread_create(&other, NULL, end_group, NULL);
	pthread_join(other, NULL);
	REQUIRE(ncclSend(l->send, 1, ncclInt32, 2, comm, s) == ncclInvalidArgument);
	FAILS(ncclGroupEnd(), ncclInvalidArgument, "ncclSend: a communicator of size 2 has no rank 2");
	FAILS(settle(unmade), ncclInvalidUsage, "never made");
	OK(ncclCommDestroy(unmade));

	OK(ncclGroupStart());
	OK(add_up(l, comm));
	FAILS(ncclGroupSimulateEnd(NULL), ncclInvalidUsage, "does not support estimating");
	end_group(NULL);
}

static void refuse_the_rest(ncclComm_t comm) {
	char room[256] = "";
	weft_team team = {1, 0, 1};
	const char *text = "does not support NCCL's device-side API";
	FAILS(ncclDevCommCreate(comm, room, room), ncclInvalidUsage, text);
	FAILS(ncclDevCommDestroy(comm, room), ncclInvalidUsage, text);
	FAILS(ncclLsaBarrierCreateRequirement(team, 1, room, room), ncclInvalidUsage, text);
	FAILS(ncclTeamLsa(comm).size, 0, "ncclTeamLsa");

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
	FAILS(ncclMemFree(room), ncclInvalidArgument, "not from ncclMemAlloc");
}

SCENARIO(refusals_harm_nobody, 2) {
	lane l = open_lane(0);
	ncclComm_t comm = join();
	if (rank == 0) {
		refuse_transfers(&l, comm);
		refuse_the_rest(comm);
	}
	REQUIRE(sum_of(&l, comm, 2) == 4);
	OK(ncclCommFinalize(comm));
	FAILS(add_up(&l, comm), ncclInvalidUsage, "was finalized");
	OK(ncclCommDestroy(comm));
	FAILS(ncclCommDestroy(comm), ncclInvalidArgument, "destroyed or aborted");
}
