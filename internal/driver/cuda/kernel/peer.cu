// The peer kernels. Each rank launches its own, and they synchronize through words in each other's
// scratch memory. All counters are on the GPU, so a CUDA graph can replay a launch.
//
// The headers are also valid C. The driver's test double runs each thread as a coroutine.
#include "peer_leader.h"
#include "peer_transfers.h"

#define KERNEL(name, blocks_on_a_multiprocessor) extern "C" __global__ void __launch_bounds__(WEFT_PEER_THREADS, blocks_on_a_multiprocessor) weft_peer_##name

KERNEL(with_flags, 1)(const weft_peer_collective_launch l) {
	__shared__ collective_block block;
	__shared__ small_pieces small;
	run_collective(WEFT_PEER_WITH_FLAGS, &l, &block, &small);
}

KERNEL(in_chunks, 1)(const weft_peer_collective_launch l) {
	__shared__ collective_block block;
	run_collective(WEFT_PEER_IN_CHUNKS, &l, &block, 0);
}

KERNEL(direct, 1)(const weft_peer_collective_launch l) {
	__shared__ collective_block block;
	run_collective(WEFT_PEER_DIRECT, &l, &block, 0);
}

KERNEL(as_leader, 1)(const weft_peer_collective_launch l) {
	__shared__ leader_block block;
	run_as_leader(&l, &block);
}

KERNEL(transfers, 2)(const weft_peer_transfers_launch l) {
	__shared__ block_state block;
	run_transfers(&l, &block);
}
