// The peer kernel of a collective. accel.PeerCall says what it computes.
//
// First, block 0 sends a header to every rank, and every block waits for the headers of all. A header shows
// that its rank's previous collective has ended. So the scratch memory of the call before that is free.
// No output is written unless all headers agree. Then one of three protocols follows:
//
//	with flags   Each rank stores its pieces in the others' scratch memory, even before the headers have
//	             come. Every 8-byte word has 4 bytes of data and the call's flag, so no fence is needed.
//	in chunks    Each block repeats: store a chunk of each piece in the scratch memory of its rank;
//	             step; combine or copy what has come. With two shots, the combined chunk goes to the
//	             scratch memory of all targets, and a second step and a copy follow.
//	direct       step; load from and store to the other ranks' own buffers; step.
//
// A step is a barrier among the blocks of all ranks that have the same index.
#ifndef WEFT_CUDA_PEER_COLLECTIVE_H
#define WEFT_CUDA_PEER_COLLECTIVE_H

#include "peer_block.h"
#include "peer_row.h"

// A header has these 64-bit fields, each as two flagged words.
enum {
	SIGNATURE,
	PIECE_LENGTH, // of the piece that goes to the header's receiver
	LONGEST,      // of all pieces that the header's sender has or expects
	FACTOR,
};

enum {
	SMALL_VECTORS = WEFT_PEER_SMALL / WEFT_VECTOR,
	STEP_BITS = 28, // a step's word is the number of the call, followed by that of the step
};

// collective_block is in shared memory.
typedef struct {
	u32 headers[WEFT_PEER_RANKS][WEFT_PEER_HEADER_WORDS];
	weft_launch row;
	block_state state;
} collective_block;

// small_pieces is in shared memory. It has what has come with flags.
typedef struct {
	vector from[WEFT_PEER_RANKS][SMALL_VECTORS];
} small_pieces;

// collective is the same in all threads of a block.
typedef struct {
	const weft_peer_collective_launch *launch;
	const weft_peer_comm *comm;
	const weft_peer_call *call;
	collective_block *block;
	u32 rank;     // whose part the block does
	u32 protocol; // a constant of the entry point
	u64 number;   // of this call, from 1
} collective;

FUNCTION bool reduces(collective k) { return k.launch->kernel != WEFT_move; }

// flag_of returns the upper half of the call's flagged words. It is never 0.
FUNCTION u64 flag_of(collective k) { return (u64)((u32)k.number | SIGN32) << 32; }

FUNCTION awaited flagged_words(collective k, u64 *words, u32 count, u32 peer) {
	awaited a = {words, count, peer, flag_of(k), 0xffffffffu, true};
	return a;
}

// Headers.

FUNCTION u64 header_field(collective k, u32 rank, u32 field) {
	return (u64)k.block->headers[rank][2 * field + 1] << 32 | k.block->headers[rank][2 * field];
}

FUNCTION u64 own_longest(collective k) {
	u64 longest = 0;
	ROLLED for (u32 rank = 0; rank < k.comm->ranks; rank++) {
		longest = k.call->pieces[rank].send.length > longest ? k.call->pieces[rank].send.length : longest;
		longest = k.call->pieces[rank].recv.length > longest ? k.call->pieces[rank].recv.length : longest;
	}
	return longest;
}

FUNCTION u64 own_header_field(collective k, u32 to, u32 field) {
	if (field == SIGNATURE)
		return k.call->signature;
	if (field == PIECE_LENGTH)
		return k.call->pieces[to].send.length;
	if (field == LONGEST)
		return k.protocol == WEFT_PEER_IN_CHUNKS ? own_longest(k) : 0;
	return k.call->flags & WEFT_PEER_STORED_FACTOR ? stored_factor(k.launch->kernel, k.call->factor) : k.call->factor;
}

FUNCTION void send_headers(collective k) {
	if (blockIdx.x != 0)
		return;
	EACH_THREAD_FROM_LAST(i, k.comm->ranks * WEFT_PEER_HEADER_WORDS) {
		u32 to = i / WEFT_PEER_HEADER_WORDS, word = i % WEFT_PEER_HEADER_WORDS;
		u32 half = own_header_field(k, to, word / 2) >> word % 2 * 32;
		STORE(control_of(k.comm, to)->headers[k.number % 2][k.rank][word], flag_of(k) | half);
	}
}

// check_headers fails the block unless all ranks have made the same call. any_failed must follow.
FUNCTION void check_headers(collective k) {
	block_state *b = &k.block->state;
	EACH_THREAD_FROM_LAST(i, k.comm->ranks * WEFT_PEER_HEADER_WORDS) {
		u32 from = i / WEFT_PEER_HEADER_WORDS, word = i % WEFT_PEER_HEADER_WORDS;
		u64 seen;
		await(b, flagged_words(k, &control_of(k.comm, k.rank)->headers[k.number % 2][from][word], 1, from), &seen);
		k.block->headers[from][word] = seen;
		bool compared = word / 2 == SIGNATURE || (word / 2 == PIECE_LENGTH && k.call->flags & WEFT_PEER_VARYING);
		u32 expected = (word / 2 == SIGNATURE ? k.call->signature : k.call->pieces[from].recv.length) >> word % 2 * 32;
		if (compared && seen >> 32 == flag_of(k) >> 32 && (u32)seen != expected)
			fail(b, WEFT_PEER_MISMATCH, from);
	}
}

// Rows. Thread 0 describes one, and after a barrier all threads process it.

FUNCTION void set_reduction(collective k) {
	weft_launch *row = &k.block->row;
	row->op = k.launch->op;
	row->is_signed = k.launch->is_signed;
	row->divisor = k.launch->divisor;
	row->scales = k.call->flags & WEFT_PEER_SCALED ? k.comm->ranks : 0;
	row->indirect = 0;
}

// begin_row starts a row with no inputs and no outputs. Add all inputs first.
FUNCTION void begin_row(collective k, u64 length) {
	weft_launch *row = &k.block->row;
	set_reduction(k);
	row->inputs = row->outputs = 0;
	ROLLED for (u32 rank = 0; rank < row->scales; rank++)
		row->words[rank] = header_field(k, rank, FACTOR);
	row->words[row->scales] = length;
}

FUNCTION void add_input(weft_launch *row, u64 address) { row->words[row->scales + 1 + row->inputs++] = address; }
FUNCTION void add_output(weft_launch *row, u64 address) { row->words[row->scales + 1 + row->inputs + row->outputs++] = address; }

// The protocol with flags.

// flagged_vector returns the four words that carry a vector of this block from one rank to another.
FUNCTION u64 *flagged_vector(collective k, u32 to, u32 from, u32 index) {
	const weft_peer_comm *c = k.comm;
	u64 vectors_before = ((k.number % 2 * c->ranks + from) * c->blocks + blockIdx.x) * SMALL_VECTORS + index;
	return &AT(u64, c->scratch[to] + c->flagged_at + vectors_before * 2 * WEFT_VECTOR);
}

FUNCTION u32 small_offset(u32 index) { return blockIdx.x * WEFT_PEER_SMALL + index * WEFT_VECTOR; }

// A part is one vector of one rank's piece. Consecutive parts belong to different ranks, so that the first warp does
// all of a short call.
#define EACH_PART(i, k) EACH_THREAD(i, k.comm->ranks * k.launch->small_vectors)

FUNCTION vector load_part(collective k, u32 part) {
	u32 to = part % k.comm->ranks, at = small_offset(part / k.comm->ranks);
	return load(k.call->pieces[to].send.address + at, part_length(k.call->pieces[to].send.length, at, WEFT_VECTOR));
}

// send_with_flags takes the thread's first part, which has been loaded earlier.
FUNCTION void send_with_flags(collective k, vector first) {
	EACH_PART(i, k) {
		u32 to = i % k.comm->ranks, index = i / k.comm->ranks;
		if (small_offset(index) >= k.call->pieces[to].send.length)
			continue;
		vector v = i == threadIdx.x ? first : load_part(k, i);
		u64 *words = flagged_vector(k, to, k.rank, index);
		UNROLLED for (u32 word = 0; word < 4; word++)
			STORE(words[word], flag_of(k) | v.word[word]);
	}
}

FUNCTION void receive_with_flags(collective k, small_pieces *small) {
	EACH_PART(i, k) {
		u32 from = i % k.comm->ranks, index = i / k.comm->ranks;
		if (small_offset(index) >= k.call->pieces[from].recv.length)
			continue;
		u64 *words = flagged_vector(k, k.rank, from, index), seen[4];
		await(&k.block->state, flagged_words(k, words, 4, from), seen);
		vector v;
		UNROLLED for (u32 word = 0; word < 4; word++) {
			v.word[word] = seen[word];
			STORE(words[word], 0); // the same flag comes again after 2^31 calls
		}
		small->from[from][index] = v;
	}
}

FUNCTION vector reduce_small_as(int kernel, collective k, const small_pieces *small, u32 index) {
	partials sums = {{0}};
	ROLLED for (u32 from = 0; from < k.comm->ranks; from++)
		fold(kernel, &k.block->row, sums.word, small->from[from][index], from);
	return finish(kernel, &k.block->row, sums.word);
}

FUNCTION vector reduce_small(collective k, const small_pieces *small, u32 index) {
#define REDUCE_SMALL(name) \
	case WEFT_##name: \
		return WEFT_##name == WEFT_move ? small->from[0][index] : reduce_small_as(WEFT_##name, k, small, index);
	switch (k.launch->kernel) { WEFT_KERNELS(REDUCE_SMALL) }
	__builtin_unreachable();
}

FUNCTION void store_small(collective k, const small_pieces *small) {
	const u32 outputs = reduces(k) ? 1 : k.comm->ranks;
	if (k.call->flags & WEFT_PEER_SCALED) {
		EACH_THREAD(from, k.comm->ranks) k.block->row.words[from] = header_field(k, from, FACTOR);
		__syncthreads();
	}
	EACH_THREAD(i, outputs * k.launch->small_vectors) {
		u32 from = reduces(k) ? 0 : i % outputs, index = reduces(k) ? i : i / outputs;
		u32 n = part_length(k.call->pieces[from].recv.length, small_offset(index), WEFT_VECTOR);
		if (n > 0)
			store(k.call->pieces[from].recv.address + small_offset(index), n, reduces(k) ? reduce_small(k, small, index) : small->from[from][index]);
	}
}

FUNCTION void run_with_flags(collective k, small_pieces *small, vector first) {
	send_headers(k);
	send_with_flags(k, first);
	if (threadIdx.x == 0)
		set_reduction(k);
	check_headers(k);
	receive_with_flags(k, small);
	if (!any_failed(&k.block->state))
		store_small(k, small);
}

// Steps.

FUNCTION u64 step_word(collective k, u32 step) { return k.number << STEP_BITS | step; }

// announce_step publishes what the block has written. A barrier must come before it.
FUNCTION void announce_step(collective k, u32 step) {
	EACH_THREAD(to, k.comm->ranks) {
		__threadfence_system();
		STORE(control_of(k.comm, to)->steps[blockIdx.x][k.rank], step_word(k, step));
	}
}

// await_step returns the step that a peer has announced, which may be one of the two after that step.
FUNCTION u32 await_step(collective k, u32 peer, u32 step, bool abortable) {
	awaited a = {&control_of(k.comm, k.rank)->steps[blockIdx.x][peer], 1, peer, step_word(k, step), 2, abortable};
	u64 seen;
	await(&k.block->state, a, &seen);
	__threadfence_system();
	return seen - step_word(k, 0);
}

// pass_step reports whether all ranks have reached the step.
FUNCTION bool pass_step(collective k, u32 step) {
	__syncthreads();
	announce_step(k, step);
	EACH_THREAD(from, k.comm->ranks) await_step(k, from, step, true);
	return !any_failed(&k.block->state);
}

// The protocol in chunks. A rank may write a chunk again two steps later: the step between them shows
// that the chunk has been read.

FUNCTION u64 chunk_address(collective k, u32 to, u32 from, u32 step) {
	const weft_peer_comm *c = k.comm;
	return c->scratch[to] + c->chunks_at + (u64)((blockIdx.x * 2 + step % 2) * c->ranks + from) * c->chunk_size;
}

// arrived_chunk returns the address of what a rank has sent to this one before the step.
FUNCTION u64 arrived_chunk(collective k, u32 from, u32 step, u64 at) {
	return from == k.rank ? k.call->pieces[from].send.address + at : chunk_address(k, k.rank, from, step);
}

// combine_chunks reduces or copies the sources' chunks of this rank's piece, and stores the result for all targets.
FUNCTION void combine_chunks(collective k, u32 step, u64 at, u64 size) {
	const u32 rank = k.rank;
	weft_launch *row = &k.block->row;
	if (threadIdx.x == 0) {
		begin_row(k, part_length(k.call->pieces[rank].recv.length, at, size));
		ROLLED for (u32 from = 0; from < k.comm->ranks; from++)
			if (has(k.call->sources, from))
				add_input(row, arrived_chunk(k, from, step, at));
		ROLLED for (u32 to = 0; to < k.comm->ranks; to++)
			if (has(k.call->targets, to))
				add_output(row, to == rank ? k.call->pieces[rank].recv.address + at : chunk_address(k, to, rank, step + 1));
	}
	__syncthreads();
	run_row(k.launch->kernel, row, 0, 1, 0);
}

FUNCTION void move_in_chunks(collective k) {
	const u32 rank = k.rank, ranks = k.comm->ranks, blocks = k.launch->blocks;
	const bool two_shot = k.call->flags & WEFT_PEER_TWO_SHOT;
	u64 longest = 0;
	ROLLED for (u32 from = 0; from < ranks; from++)
		longest = header_field(k, from, LONGEST) > longest ? header_field(k, from, LONGEST) : longest;
	u64 size = k.comm->chunk_size;
	if (longest < size * blocks) // a short piece is spread over all blocks
		size = part_length(size, 0, ((u32)longest / blocks / CHUNK_ALIGNMENT + 1) * CHUNK_ALIGNMENT);

	u32 step = 0;
	ROLLED for (u64 at = blockIdx.x * size; at < longest; at += blocks * size) {
		step++;
		ROLLED for (u32 distance = 1; distance < ranks; distance++) { // each rank starts with a different one
			u32 to = (rank + distance) % ranks;
			copy(chunk_address(k, to, rank, step), k.call->pieces[to].send.address + at, part_length(k.call->pieces[to].send.length, at, size));
		}
		if (!pass_step(k, step))
			return;
		if (two_shot || reduces(k))
			combine_chunks(k, step, at, size);
		if (two_shot) {
			step++;
			if (!pass_step(k, step))
				return;
		}
		if (two_shot ? !has(k.call->targets, rank) : reduces(k))
			continue;
		ROLLED for (u32 from = 0; from < ranks; from++)
			if (!two_shot || from != rank)
				copy(k.call->pieces[from].recv.address + at, arrived_chunk(k, from, step, at), part_length(k.call->pieces[from].recv.length, at, size));
	}
}

// The direct protocol.

enum { ENTERED = 1, LEFT, LEFT_FAILED };

FUNCTION void move_directly(collective k) {
	const u32 ranks = k.comm->ranks;
	weft_launch *row = &k.block->row;
	if (k.call->sources == 0) { // each piece has its own source and target
		ROLLED for (u32 distance = 0; distance < ranks; distance++) {
			u32 to = (k.rank + distance) % ranks;
			copy_share(k.call->pieces[to].recv.address, k.call->pieces[to].send.address, k.call->pieces[to].send.length);
		}
		return;
	}
	if (threadIdx.x == 0) {
		begin_row(k, k.call->pieces[__ffs(k.call->sources) - 1].send.length);
		ROLLED for (u32 from = 0; from < ranks; from++)
			if (has(k.call->sources, from))
				add_input(row, k.call->pieces[from].send.address);
		ROLLED for (u32 to = 0; to < ranks; to++)
			if (has(k.call->targets, to))
				add_output(row, k.call->pieces[to].recv.address);
	}
	__syncthreads();
	run_row(k.launch->kernel, row, blockIdx.x, gridDim.x, 0);
}

// run_direct returns only when no block of another rank with this index uses this rank's buffers, also after a
// failure. Otherwise that block could write over the fill.
//
// A block that fails while it waits for ENTERED stores LEFT_FAILED, fences, and loads the peer's step. The
// peer has stored ENTERED, has fenced, and loads this block's step. So either the peer sees LEFT_FAILED
// and uses no buffer, or this block sees ENTERED and waits for the peer to leave.
FUNCTION void run_direct(collective k) {
	block_state *b = &k.block->state;
	announce_step(k, ENTERED);
	EACH_THREAD(from, k.comm->ranks) { // this thread has announced the step to that rank
		__threadfence_system();
		if (await_step(k, from, ENTERED, true) == LEFT_FAILED)
			fail(b, WEFT_PEER_ABORTED, from);
	}
	bool failed = any_failed(b);
	if (!failed)
		move_directly(k);
	__syncthreads();
	announce_step(k, failed ? LEFT_FAILED : LEFT);
	EACH_THREAD(from, k.comm->ranks) {
		__threadfence_system();
		u64 step = LOAD(control_of(k.comm, k.rank)->steps[blockIdx.x][from]) - step_word(k, 0);
		bool has_entered = ENTERED <= step && step <= LEFT_FAILED;
		if (has_entered && await_step(k, from, LEFT, false) == LEFT_FAILED)
			fail(b, WEFT_PEER_ABORTED, from);
	}
	if (any_failed(b)) { // a peer that the host has given up may still run, and must not take the fill for input
		announce_step(k, LEFT_FAILED);
		__threadfence_system();
	}
}

// run_in_steps runs the protocol in chunks, or the direct one.
FUNCTION void run_in_steps(collective k) {
	send_headers(k);
	check_headers(k);
	if (any_failed(&k.block->state))
		return;
	if (k.protocol == WEFT_PEER_IN_CHUNKS)
		move_in_chunks(k);
	else
		run_direct(k);
}

// end_collective is called by the last block.
FUNCTION void end_collective(const weft_peer_collective_launch *l, block_state *b, u64 launches) {
	if (b->failed) {
		fill_with_ones(l->call.output.address, l->call.output.length);
		ROLLED for (u32 from = 0; from < l->comm.ranks && l->call.flags & WEFT_PEER_VARYING; from++)
			fill_with_ones(l->call.pieces[from].recv.address, l->call.pieces[from].recv.length);
	}
	end_launch(&l->comm, b, launches, l->ticket_index, l->ticket, l->call.flags & WEFT_PEER_HOLDS);
}

// run_collective needs small only for the protocol with flags.
FUNCTION void run_collective(u32 protocol, const weft_peer_collective_launch *l, collective_block *block, small_pieces *small) {
	collective k = {l, &l->comm, &l->call, block, l->comm.rank, protocol, 0};
	vector first = {{0}};
	if (protocol == WEFT_PEER_WITH_FLAGS && threadIdx.x < l->comm.ranks * l->small_vectors)
		first = load_part(k, threadIdx.x); // this load overlaps those of begin_block
	u64 launches;
	bool may_work = begin_block(k.comm, &block->state, WEFT_PEER_COLLECTIVES, &launches);
	if (protocol == WEFT_PEER_IN_CHUNKS && k.comm->sharers)
		may_work = check_host_fills(k.comm, &block->state);
	k.number = launches + 1;
	if (may_work && protocol == WEFT_PEER_WITH_FLAGS)
		run_with_flags(k, small, first);
	else if (may_work)
		run_in_steps(k);
	if (!arrive(k.comm, &block->state, gridDim.x))
		return;
	if (protocol == WEFT_PEER_IN_CHUNKS && k.comm->sharers)
		await_own_request(k.comm, &block->state, __ffs(k.comm->sharers) - 1);
	end_collective(l, &block->state, launches);
}

#endif
