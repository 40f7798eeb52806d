// The peer kernel of sends and receives. Each queue has its own blocks, so no transfer waits for one of
// another queue. A transfer is cut into slots, which the blocks of its queue, its channels, take in turn. Each
// channel has a ring of slots in the receiver's scratch memory:
//
//	sender                                          receiver
//	waits until emptied shows a free slot
//	writes the slot and its signature
//	                           -- filled -->        compares the signature, and reads the slot
//	                           <-- emptied --
//
// So a send that fits in the rings ends without its receive. An empty transfer takes one slot.
//
// A sender that shares the receiver's GPU makes a request for each batch, and needs no kernel if the receiver has mapped
// its buffers. Such a send never ends before its receive. The receiver's blocks do the following for each transfer of that request:
//
//	block 0     takes the request, and compares the signature
//	barrier
//	all blocks  copy from the sender's buffer, or else receive through the rings
//	barrier
//	block 0     finishes the request after its last transfer, and otherwise gives it back
#ifndef WEFT_CUDA_PEER_TRANSFERS_H
#define WEFT_CUDA_PEER_TRANSFERS_H

#include "peer_block.h"

FUNCTION u64 slot_address(const weft_peer_comm *c, u32 to, u32 from, u64 position) {
	return c->scratch[to] + c->rings_at + ((from * c->channels + blockIdx.x) * WEFT_PEER_SLOTS + position % WEFT_PEER_SLOTS) * c->slot_size;
}

// await_count waits until a counter of a peer has reached least, which may be negative.
FUNCTION void await_count(block_state *b, u64 *counter, u32 peer, u64 least) {
	awaited a = {counter, 1, peer, least, ~0ull >> 1, true};
	u64 seen;
	await(b, a, &seen);
	__threadfence_system();
}

// send_slot reports whether it has sent the part.
FUNCTION bool send_slot(const weft_peer_comm *c, block_state *b, u32 to, u64 position, weft_peer_span part, u64 signature) {
	if (threadIdx.x == 0)
		await_count(b, &control_of(c, c->rank)->emptied[to][blockIdx.x], to, position + 1 - WEFT_PEER_SLOTS);
	if (any_failed(b))
		return false;
	copy(slot_address(c, to, c->rank, position), part.address, part.length);
	__syncthreads();
	if (threadIdx.x == 0) {
		weft_peer_control *receiver = control_of(c, to);
		STORE(receiver->signatures[c->rank][blockIdx.x][position % WEFT_PEER_SLOTS], signature);
		__threadfence_system();
		STORE(receiver->filled[c->rank][blockIdx.x], position + 1);
	}
	return true;
}

// receive_slot reports whether it has received the part.
FUNCTION bool receive_slot(const weft_peer_comm *c, block_state *b, u32 from, u64 position, weft_peer_span part, u64 signature) {
	if (threadIdx.x == 0) {
		weft_peer_control *own = control_of(c, c->rank);
		await_count(b, &own->filled[from][blockIdx.x], from, position + 1);
		if (!b->failed && LOAD(own->signatures[from][blockIdx.x][position % WEFT_PEER_SLOTS]) != signature)
			fail(b, WEFT_PEER_MISMATCH, from);
	}
	if (any_failed(b))
		return false;
	copy(part.address, slot_address(c, c->rank, from, position), part.length);
	__syncthreads();
	if (threadIdx.x == 0) {
		__threadfence_system();
		STORE(control_of(c, from)->emptied[c->rank][blockIdx.x], position + 1);
	}
	return true;
}

// move_slots carries out this block's part of a transfer through the rings.
FUNCTION void move_slots(const weft_peer_comm *c, block_state *b, const weft_peer_transfer *t, u64 *position) {
	const u32 queue = b->queue;
	if (blockIdx.x >= c->channels)
		return;
	ROLLED for (u64 at = (u64)blockIdx.x * c->slot_size; at < t->span.length || at == 0; at += (u64)c->channels * c->slot_size) {
		weft_peer_span part = {t->span.address + at, part_length(t->span.length, at, c->slot_size)};
		bool moved = queue < WEFT_PEER_RECEIVES ? send_slot(c, b, queue - WEFT_PEER_SENDS, *position, part, t->signature)
		                                        : receive_slot(c, b, queue - WEFT_PEER_RECEIVES, *position, part, t->signature);
		if (!moved)
			return;
		++*position;
	}
}

// Receives from a sharer.

#define BY_RINGS (~0ull) // in place of the sender's address

FUNCTION weft_peer_queue *queue_of(const weft_peer_comm *c, const block_state *b) { return &control_of(c, c->rank)->queues[b->queue]; }

// pass_barrier waits for all blocks of the queue, which reach it also after a failure. It reports whether none has failed.
FUNCTION bool pass_barrier(const weft_peer_comm *c, block_state *b) {
	__syncthreads();
	if (threadIdx.x == 0 && gridDim.x > 1) {
		u32 *barriers = &queue_of(c, b)->barriers;
		if (b->failed)
			STORE(control_of(c, c->rank)->failed, 1);
		__threadfence();
		u32 all_arrived = (atomicAdd(barriers, 1) / gridDim.x + 1) * gridDim.x;
		ROLLED while (*(volatile u32 *)barriers < all_arrived)
			PAUSE();
		__threadfence();
		b->failed |= LOAD(control_of(c, c->rank)->failed);
	}
	return !any_failed(b);
}

// taken_request is what thread 0 of block 0 knows about the request that it has taken.
typedef struct {
	u32 count, ticket, next;
} taken_request;

// take_transfer waits for the sender's request, and tells the other blocks where the data of its next transfer is.
FUNCTION taken_request take_transfer(const weft_peer_comm *c, block_state *b, u32 from, const weft_peer_transfer *t) {
	const u32 sends = WEFT_PEER_SENDS + c->rank;
	weft_peer_queue *q = queue_of(c, b);
	awaited a = {(u64 *)&words_of(c, from)->requests[sends], 1, from, 1 << WEFT_PEER_COUNT_SHIFT, ~0u, true};
	u64 state;
	await(b, a, &state);
	taken_request taken = {(u32)state >> WEFT_PEER_COUNT_SHIFT & 0xff, 0, 0};
	if (!b->failed)
		take_request(c, b, from, sends);
	q->offered_address = BY_RINGS;
	if (b->failed || state & WEFT_PEER_OWN_KERNEL)
		return taken;
	volatile weft_peer_descriptor *d = &AT(weft_peer_descriptor, descriptor_of(c, from, q->served ? q->following : state >> WEFT_PEER_DESCRIPTOR_SHIFT));
	u64 signature = d->call.signature, address = d->call.pieces[0].send.address;
	taken.ticket = d->ticket;
	taken.next = d->next;
	if (signature == t->signature)
		q->offered_address = CHECKED_ADDRESS(address, t->span.length);
	else
		fail(b, WEFT_PEER_MISMATCH, from);
	return taken;
}

FUNCTION void end_transfer(const weft_peer_comm *c, block_state *b, u32 from, taken_request taken) {
	const u32 sends = WEFT_PEER_SENDS + c->rank;
	weft_peer_queue *q = queue_of(c, b);
	q->served++;
	q->following = taken.next;
	if (b->failed || q->served < taken.count) {
		give_back_request(c, from, sends);
		return;
	}
	q->served = 0;
	finish_request(c, from, sends, sends, taken.ticket);
}

FUNCTION void receive_from_sharer(const weft_peer_comm *c, block_state *b, const weft_peer_transfer *t, u64 *position) {
	const u32 from = b->queue - WEFT_PEER_RECEIVES;
	const bool coordinates = blockIdx.x == 0 && threadIdx.x == 0;
	taken_request taken = {0, 0, 0};
	if (coordinates && !b->failed)
		taken = take_transfer(c, b, from, t);
	if (pass_barrier(c, b)) {
		u64 address = LOAD(queue_of(c, b)->offered_address);
		if (address == BY_RINGS)
			move_slots(c, b, t, position);
		else
			copy_share(t->span.address, address, t->span.length);
	}
	pass_barrier(c, b);
	if (coordinates)
		end_transfer(c, b, from, taken);
}

// run_channel carries out this block's part of the transfers from first to end, which are all of one queue.
FUNCTION void run_channel(const weft_peer_transfers_launch *l, block_state *b, u32 first, u32 end, bool from_sharer) {
	const weft_peer_comm *c = &l->comm;
	u64 *saved = &queue_of(c, b)->positions[blockIdx.x % WEFT_PEER_CHANNELS];
	u64 position = LOAD(*saved);
	ROLLED for (u32 i = first; i < end; i++) {
		if (from_sharer)
			receive_from_sharer(c, b, &l->transfers[i], &position);
		else if (!any_failed(b))
			move_slots(c, b, &l->transfers[i], &position);
	}
	if (threadIdx.x == 0 && blockIdx.x < c->channels) // all threads have loaded it before a barrier
		STORE(*saved, position);
}

FUNCTION void run_transfers(const weft_peer_transfers_launch *l, block_state *b) {
	const weft_peer_comm *c = &l->comm;
	const u32 queue = l->batches[blockIdx.y].queue, first = l->batches[blockIdx.y].first, end = first + l->batches[blockIdx.y].count;
	const bool receives = queue >= WEFT_PEER_RECEIVES;
	const u32 peer = queue - (receives ? WEFT_PEER_RECEIVES : WEFT_PEER_SENDS);
	u64 launches;
	begin_block(c, b, queue, &launches);
	if (!receives && c->sharers)
		check_host_fills(c, b);
	run_channel(l, b, first, end, receives && has(c->sharers, peer));
	if (!arrive(c, b, gridDim.x))
		return;
	if (threadIdx.x == 0)
		queue_of(c, b)->barriers = 0;
	if (!receives && has(c->sharers, peer))
		await_own_request(c, b, peer);
	ROLLED for (u32 i = first; i < end && b->failed && receives; i++)
		fill_with_ones(l->transfers[i].span.address, l->transfers[i].span.length);
	end_launch(c, b, launches, queue, l->batches[blockIdx.y].ticket, l->batches[blockIdx.y].holds);
}

#endif
