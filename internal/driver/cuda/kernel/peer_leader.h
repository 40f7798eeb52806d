// The kernel of a collective on the leader of ranks that share a GPU. It does the parts of the other ranks too,
// since the GPU is slow to switch between processes. The leader's stream has waited for their requests.
//
// Row y of the grid does the part of the yth rank on this GPU. The first block takes the requests, and passes their descriptors
// to the others in GPU memory, since each block that reads host memory costs about 2 us. Then one of two ways follows:
//
//	at once     if the kernel has the buffers of all ranks of the communicator. It compares their calls, reads
//	            each input once and writes each output once. No block waits for the work of another.
//	in chunks   otherwise. Each row runs the protocol of peer_collective.h in place of its rank, unless that rank
//	            has launched its own kernel.
//
// The last block finishes the requests. After a failure it gives them back, and their hosts fill the outputs.
#ifndef WEFT_CUDA_PEER_LEADER_H
#define WEFT_CUDA_PEER_LEADER_H

#include "peer_collective.h"

// leader_block is in shared memory.
typedef struct {
	collective_block collective;
	weft_peer_requests requests;
	tile_queue tiles;
} leader_block;

// rank_of_row returns the rank whose part this block does.
FUNCTION u32 rank_of_row(const weft_peer_comm *c) {
	u32 ranks = c->sharers | 1 << c->rank;
	ROLLED for (u32 row = 0; row < blockIdx.y; row++)
		ranks &= ranks - 1;
	return __ffs(ranks) - 1;
}

FUNCTION bool is_described(const leader_block *b, u32 rank) { return !(b->requests.states[rank] & WEFT_PEER_OWN_KERNEL); }

// read_descriptors is called before the requests are taken, since reading host memory is slow. What it has read is
// valid only if they can then be taken.
FUNCTION void read_descriptors(const weft_peer_collective_launch *l, leader_block *b) {
	const weft_peer_comm *c = &l->comm;
	const u32 words = (sizeof(weft_peer_descriptor) - (WEFT_PEER_RANKS - c->ranks) * sizeof l->call.pieces[0]) / sizeof(u64);
	EACH_THREAD(i, c->ranks * words) {
		u32 rank = i / words, word = i % words, state = WEFT_PEER_OWN_KERNEL;
		u64 *to = (u64 *)&b->requests.descriptors[rank] + word;
		if (rank == c->rank) {
			state = WEFT_PEER_REQUESTED;
			*to = word ? ((const u64 *)&l->call)[word - 1] : 0;
		} else if (has(c->sharers, rank)) {
			state = words_of(c, rank)->requests[WEFT_PEER_COLLECTIVES].state;
			if (!(state & WEFT_PEER_REQUESTED)) // the host has released the stream; only a request stays the same for all threads
				fail(&b->collective.state, host_words(&b->collective.state)->gone >> rank & 1 ? WEFT_PEER_GONE : WEFT_PEER_ABORTED, rank);
			*to = LOAD(AT(u64, descriptor_of(c, rank, state >> WEFT_PEER_DESCRIPTOR_SHIFT) + word * sizeof(u64)));
		}
		if (word == 0)
			b->requests.states[rank] = state;
	}
}

// copy_requests copies what the ranks of the communicator use of a weft_peer_requests.
FUNCTION void copy_requests(const weft_peer_comm *c, weft_peer_requests *to, weft_peer_requests *from) {
	EACH_THREAD(i, (sizeof to->states + c->ranks * sizeof to->descriptors[0]) / sizeof(u64))
		((u64 *)to)[i] = LOAD(((u64 *)from)[i]);
}

// take_requests is for the first block. It publishes the outcome also if the block may not work.
FUNCTION void take_requests(const weft_peer_collective_launch *l, leader_block *b, u64 launches, bool may_work) {
	const weft_peer_comm *c = &l->comm;
	block_state *state = &b->collective.state;
	weft_peer_control *own = control_of(c, c->rank);
	if (may_work) {
		read_descriptors(l, b);
		EACH_THREAD_FROM_LAST(sharer, c->ranks) {
			if (has(c->sharers, sharer))
				take_request(c, state, sharer, WEFT_PEER_COLLECTIVES);
		}
		__syncthreads();
		copy_requests(c, &own->requests, &b->requests);
	}
	bool failed = any_failed(state);
	if (threadIdx.x == blockDim.x - 1) { // thread 0 goes on meanwhile
		__threadfence();
		STORE(own->published, 2 * (launches + 1) + failed);
	}
}

// receive_requests is for the other blocks. Their wait needs no abort: the GPU starts the first block first, and that
// waits for nothing before it publishes.
FUNCTION void receive_requests(const weft_peer_comm *c, leader_block *b, u64 launches) {
	weft_peer_control *own = control_of(c, c->rank);
	if (threadIdx.x == 0) {
		u64 published = 0;
		ROLLED while (published / 2 != launches + 1) {
			PAUSE();
			published = LOAD(own->published);
		}
		__threadfence();
		b->collective.state.failed |= published % 2;
	}
	__syncthreads();
	copy_requests(c, &b->requests, &own->requests);
}

// fail_for_mismatch tells the sharers the cause too, since they have no kernel that would find it.
FUNCTION void fail_for_mismatch(const weft_peer_comm *c, block_state *b, u32 differing) {
	ROLLED for (u32 rank = 0; rank < c->ranks; rank++)
		if (has(c->sharers, rank) && !words_of(c, rank)->failure)
			words_of(c, rank)->failure = failure_word(b, WEFT_PEER_MISMATCH, rank == differing ? c->rank : differing);
	fail(b, WEFT_PEER_MISMATCH, differing);
}

// check_requests fails the block unless the described calls agree. It reports whether
// this thread has seen only calls that are described.
FUNCTION bool check_requests(const weft_peer_collective_launch *l, leader_block *b) {
	const weft_peer_comm *c = &l->comm;
	block_state *state = &b->collective.state;
	bool all_described = true;
	EACH_THREAD(i, c->ranks * c->ranks) {
		u32 from = i / c->ranks, to = i % c->ranks;
		const weft_peer_call *sender = &b->requests.descriptors[from].call, *receiver = &b->requests.descriptors[to].call;
		all_described &= is_described(b, from);
		if (!is_described(b, from) || !is_described(b, to))
			continue;
		if (sender->signature != l->call.signature)
			fail_for_mismatch(c, state, from);
		else if (l->call.flags & WEFT_PEER_VARYING && sender->pieces[to].send.length != receiver->pieces[from].recv.length)
			fail_for_mismatch(c, state, from == c->rank ? to : from);
	}
	return all_described;
}

// The way at once. Thread 0 describes each row.

FUNCTION weft_peer_span sent(const leader_block *b, u32 from, u32 to) { return b->requests.descriptors[from].call.pieces[to].send; }
FUNCTION u64 destination(const leader_block *b, u32 from, u32 to) { return b->requests.descriptors[to].call.pieces[from].recv.address; }

FUNCTION void begin_leader_row(collective k, const leader_block *b, u64 length) {
	weft_launch *row = &k.block->row;
	begin_row(k, length);
	ROLLED for (u32 rank = 0; rank < row->scales; rank++) {
		const weft_peer_call *call = &b->requests.descriptors[rank].call;
		row->words[rank] = call->flags & WEFT_PEER_STORED_FACTOR ? stored_factor(k.launch->kernel, call->factor) : call->factor;
	}
}

// describe_share makes the row that reduces or copies what the sources send to k.rank.
FUNCTION void describe_share(collective k, const leader_block *b) {
	weft_launch *row = &k.block->row;
	begin_leader_row(k, b, k.call->pieces[k.rank].recv.length);
	ROLLED for (u32 from = 0; from < k.comm->ranks; from++)
		if (has(k.call->sources, from))
			add_input(row, sent(b, from, k.rank).address);
	ROLLED for (u32 to = 0; to < k.comm->ranks; to++)
		if (has(k.call->targets, to) && (reduces(k) || destination(b, k.rank, to) != row->words[1]))
			add_output(row, destination(b, k.rank, to));
}

FUNCTION bool is_in_place(const leader_block *b, u32 rank, u32 peer) {
	return sent(b, rank, peer).length > 0 && sent(b, rank, peer).address == destination(b, peer, rank) && sent(b, peer, rank).length > 0;
}

// describe_copy makes the row for the piece that k.rank sends to a rank. It returns the next rank that needs a row:
// the ranks in between get the same piece.
//
// If one of two ranks works in place, one thread must read both of their pieces before it writes either. Each rank
// takes about half of those swaps.
FUNCTION u32 describe_copy(collective k, const leader_block *b, u32 to) {
	const u32 from = k.rank;
	const weft_peer_span piece = sent(b, from, to);
	weft_launch *row = &k.block->row;
	begin_leader_row(k, b, piece.length);
	add_input(row, piece.address);
	if (to != from && (is_in_place(b, from, to) || is_in_place(b, to, from))) {
		add_input(row, sent(b, to, from).address);
		add_output(row, destination(b, from, to));
		add_output(row, destination(b, to, from));
		if ((from < to) != ((from + to) % 2 == 0))
			row->words[0] = 0;
		return to + 1;
	}
	ROLLED do {
		if (destination(b, from, to) != piece.address)
			add_output(row, destination(b, from, to));
		to++;
	} while (to < k.comm->ranks && !(k.call->flags & WEFT_PEER_VARYING) && sent(b, from, to).address == piece.address);
	if (row->outputs == 0)
		row->words[0] = 0;
	return to;
}

FUNCTION void run_at_once(collective k, leader_block *b) {
	const bool has_one_row = k.call->flags & WEFT_PEER_TWO_SHOT || reduces(k);
	u32 to = 0;
	if (threadIdx.x == 0)
		b->tiles.taken = &control_of(k.comm, k.comm->rank)->taken_tiles[k.rank];
	ROLLED for (bool is_last = false; !is_last;) {
		if (threadIdx.x == 0 && has_one_row)
			describe_share(k, b);
		else if (threadIdx.x == 0)
			to = describe_copy(k, b, to);
		is_last = __syncthreads_or(has_one_row || to == k.comm->ranks);
		run_row(k.launch->kernel, &k.block->row, blockIdx.x, gridDim.x, has_one_row ? &b->tiles : 0);
		if (!is_last)
			__syncthreads();
	}
}

FUNCTION void run_parts(const weft_peer_collective_launch *l, leader_block *b, u64 launches) {
	const weft_peer_comm *c = &l->comm;
	block_state *state = &b->collective.state;
	const u32 rank = rank_of_row(c);
	if (threadIdx.x == 0 && rank != c->rank)
		state->part_words = c->sharer_words[rank];
	if (any_failed(state))
		return;
	bool at_once = !__syncthreads_or(!check_requests(l, b));
	if (any_failed(state))
		return;
	CHECK_DESCRIPTORS(l, b->requests.descriptors, b->requests.states);
	collective k = {l, c, &b->requests.descriptors[rank].call, &b->collective, rank, WEFT_PEER_IN_CHUNKS, launches + 1};
	if (at_once)
		run_at_once(k, b);
	else if (is_described(b, rank) && blockIdx.x < l->blocks)
		run_in_steps(k);
}

FUNCTION void run_as_leader(const weft_peer_collective_launch *l, leader_block *b) {
	const weft_peer_comm *c = &l->comm;
	block_state *state = &b->collective.state;
	u64 launches;
	const bool may_work = begin_block(c, state, WEFT_PEER_COLLECTIVES, &launches);
	if (blockIdx.x == 0 && blockIdx.y == 0)
		take_requests(l, b, launches, may_work);
	else
		receive_requests(c, b, launches);
	run_parts(l, b, launches);
	if (!arrive(c, state, gridDim.x * gridDim.y))
		return;
	EACH_THREAD_FROM_LAST(rank, c->ranks) {
		control_of(c, c->rank)->taken_tiles[rank] = 0;
		if (!has(c->sharers, rank))
			continue;
		if (state->failed) {
			give_back_request(c, rank, WEFT_PEER_COLLECTIVES);
			continue;
		}
		const weft_peer_descriptor *d = &b->requests.descriptors[rank];
		if (is_described(b, rank))
			STORE(control_of(c, rank)->queues[WEFT_PEER_COLLECTIVES].launches, launches + 1);
		finish_request(c, rank, WEFT_PEER_COLLECTIVES, d->ticket_index, is_described(b, rank) ? d->ticket : 0);
	}
	end_collective(l, state, launches);
}

#endif
