// Calls that wait for no peer, and graphs. The scenarios whose names begin with peer_ need the peer kernels.
#include "harness.h"

SCENARIO(peer_calls_return_before_the_other_rank_makes_them, 2) {
	stream_buffers b = open_buffers(0), inbox = open_buffers(0);
	ncclComm_t comm = join();
	put(&b, 5 + rank);
	if (rank == 1)
		barrier();
	OK(ncclRecv(inbox.recv, 1, ncclInt32, 1 - rank, comm, inbox.stream));
	OK(all_reduce_one(&b, comm));
	OK(ncclSend(b.send, 1, ncclInt32, 1 - rank, comm, b.stream));
	if (rank == 0)
		barrier();
	REQUIRE(get(&b) == 11 && get(&inbox) == 6 - rank);
	OK(ncclCommDestroy(comm));
}

SCENARIO(a_graph_is_the_first_use_of_a_communicator, 3) {
	stream_buffers b = open_buffers(0);
	ncclComm_t comm = join();
	const int received[] = {9, 3, 6};
	void *graph, *executable;
	CU(cuStreamBeginCapture_v2(b.stream, 0));
	OK(ncclBroadcast(b.send, b.send + 4, 1, ncclInt32, 2, comm, b.stream));
	OK(ncclAllReduce(b.send, b.send + 8, 2, ncclInt32, ncclSum, comm, b.stream));
	OK(ncclGroupStart());
	OK(ncclSend(b.send + 4 * (rank + 1), 1, ncclInt32, (rank + 1) % 3, comm, b.stream));
	OK(ncclRecv(b.recv, 1, ncclInt32, (rank + 2) % 3, comm, b.stream));
	OK(ncclGroupEnd());
	CU(cuStreamEndCapture(b.stream, &graph));
	CU(cuGraphInstantiateWithFlags(&executable, graph, 0));
	for (int round = 1; round <= 3; round++) {
		put(&b, round * (rank + 1));
		CU(cuGraphLaunch(executable, b.stream));
		REQUIRE(get(&b) == round * received[rank]);
		REQUIRE(sum_of(&b, comm, round) == 3 * round);
	}
	OK(ncclCommDestroy(comm));
}

// This is how PyTorch's own timeout ends a call.
SCENARIO(peer_never_calls_and_an_abort_ends_the_wait, 2) {
	stream_buffers b = open_buffers(0);
	ncclComm_t comm = join();
	if (rank == 0) {
		put(&b, 1);
		OK(all_reduce_one(&b, comm));
		REQUIRE(cuStreamQuery(b.stream) == CUDA_ERROR_NOT_READY);
		OK(ncclCommAbort(comm));
		REQUIRE(get(&b) == -1);
	}
	barrier();
	if (rank == 1)
		OK(ncclCommAbort(comm));
}

SCENARIO(destroy_waits_for_a_graph, 2) {
	stream_buffers b = open_buffers(0);
	ncclComm_t comm = join();
	void *graph, *executable;
	CU(cuStreamBeginCapture_v2(b.stream, 0));
	OK(all_reduce_one(&b, comm));
	CU(cuStreamEndCapture(b.stream, &graph));
	CU(cuGraphInstantiateWithFlags(&executable, graph, 0));
	put(&b, 4);
	barrier();
	usleep(rank * 200000);
	CU(cuGraphLaunch(executable, b.stream));
	OK(ncclCommDestroy(comm));
	REQUIRE(get(&b) == 8);
}

SCENARIO(revoke_ends_a_graph, 2) {
	stream_buffers b = open_buffers(0);
	ncclComm_t comm = join();
	void *graph, *executable;
	CU(cuStreamBeginCapture_v2(b.stream, 0));
	OK(all_reduce_one(&b, comm));
	CU(cuStreamEndCapture(b.stream, &graph));
	CU(cuGraphInstantiateWithFlags(&executable, graph, 0));
	barrier();
	if (rank == 1) {
		CU(cuGraphLaunch(executable, b.stream));
		OK(ncclCommRevoke(comm, 0));
		REQUIRE(get(&b) == -1);
	}
	barrier();
	OK(ncclCommAbort(comm));
}

SCENARIO(one_end_of_a_send_is_pinned_memory, 2) {
	stream_buffers b = open_buffers(0);
	ncclComm_t comm = join();
	put(&b, 7 + rank);
	OK(ncclGroupStart());
	OK(ncclSend(rank ? b.input : b.send, 1, ncclInt32, 1 - rank, comm, b.stream));
	OK(ncclRecv(rank ? b.output : b.recv, 1, ncclInt32, 1 - rank, comm, b.stream));
	OK(ncclGroupEnd());
	await_stream(&b);
	REQUIRE((rank ? *(int *)b.output : get(&b)) == 8 - rank);
	OK(ncclCommDestroy(comm));
}
