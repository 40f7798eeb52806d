// The parameters and the memory of the peer kernels, which the host and the GPU share. Package accel has
// types of the same layout, and describes their fields.
#ifndef WEFT_CUDA_PEER_H
#define WEFT_CUDA_PEER_H

enum {
	WEFT_PEER_THREADS = 512, // in a block
	WEFT_PEER_RANKS = 16,
	WEFT_PEER_BLOCKS = 64, // of a collective
	WEFT_PEER_CHANNELS = 8, // the blocks that serve one queue of sends or receives
	WEFT_PEER_SLOTS = 4,   // in the ring of a channel
	WEFT_PEER_SMALL = 1024, // the bytes of each rank that one block of a small collective takes
	WEFT_PEER_TRANSFERS = 64, // in one launch
	WEFT_PEER_HEADER_WORDS = 8,
	WEFT_PEER_DESCRIPTORS = 8192, // of one rank
	WEFT_PEER_DESCRIPTORS_AT = 4096, // their distance from its weft_peer_words
};

// The launches of one queue run one after another.
enum {
	WEFT_PEER_COLLECTIVES,
	WEFT_PEER_SENDS,                                          // plus the receiver's rank
	WEFT_PEER_RECEIVES = WEFT_PEER_SENDS + WEFT_PEER_RANKS,   // plus the sender's rank
	WEFT_PEER_QUEUES = WEFT_PEER_RECEIVES + WEFT_PEER_RANKS,
};

// The first kernels have the numbers of their accel.PeerProtocol.
enum { WEFT_PEER_WITH_FLAGS, WEFT_PEER_IN_CHUNKS, WEFT_PEER_DIRECT, WEFT_PEER_AS_LEADER, WEFT_PEER_OF_TRANSFERS, WEFT_PEER_KERNEL_COUNT };
#define WEFT_PEER_KERNEL_NAMES {"weft_peer_with_flags", "weft_peer_in_chunks", "weft_peer_direct", "weft_peer_as_leader", "weft_peer_transfers"}

enum { WEFT_PEER_ABORTED = 1, WEFT_PEER_GONE, WEFT_PEER_MISMATCH }; // accel.PeerCause

// The bits of weft_peer_call.flags.
enum { WEFT_PEER_TWO_SHOT = 1, WEFT_PEER_VARYING = 2, WEFT_PEER_SCALED = 4, WEFT_PEER_STORED_FACTOR = 8, WEFT_PEER_HOLDS = 16 };

// The bits and fields of weft_peer_request.state, which is an accel.PeerRequestState.
enum { WEFT_PEER_REQUESTED = 1, WEFT_PEER_DONE = 2, WEFT_PEER_RELEASED = 4, WEFT_PEER_OWN_KERNEL = 8 };
enum { WEFT_PEER_COUNT_SHIFT = 8, WEFT_PEER_DESCRIPTOR_SHIFT = 16 };

// weft_peer_request is accel.PeerRequest.
typedef struct __attribute__((aligned(8))) {
	unsigned state, taken;
} weft_peer_request;

// weft_peer_words is accel.PeerWords. It is in host memory.
typedef struct {
	unsigned abort, gone, resume, failure;
	struct {
		unsigned ended, succeeded;
	} tickets[WEFT_PEER_QUEUES + 1];
	weft_peer_request requests[WEFT_PEER_RECEIVES];
	struct __attribute__((aligned(8))) {
		unsigned reached, launches;
	} served[WEFT_PEER_QUEUES];
	unsigned waiting[WEFT_PEER_QUEUES][WEFT_PEER_RANKS];
} weft_peer_words;

// weft_peer_queue is in the scratch memory. Only its own rank's kernels use it.
typedef struct {
	unsigned long long launches; // that have ended
	unsigned arrivals;           // the blocks of the running launch that have ended, and above 16 bits those that have failed
	unsigned long long positions[WEFT_PEER_CHANNELS]; // the slots that each channel has sent or received

	// These are for the receives from a rank that shares the GPU. See peer_transfers.h.
	unsigned barriers;          // the arrivals of the running launch's blocks at barriers
	unsigned served, following; // the count of the request's transfers that have ended, and the descriptor of the next
	unsigned long long offered_address;
} weft_peer_queue;

// weft_peer_comm is accel.PeerComm.
typedef struct {
	unsigned long long words, scratch[WEFT_PEER_RANKS];
	unsigned rank, ranks, blocks, channels;
	unsigned chunk_size, slot_size;
	unsigned flagged_at, chunks_at, rings_at, size;
	unsigned sharers, wide_blocks;
	unsigned long long sharer_words[WEFT_PEER_RANKS];
} weft_peer_comm;

typedef struct {
	unsigned long long address, length;
} weft_peer_span;

// weft_peer_call is accel.PeerCall.
typedef struct {
	unsigned long long signature, factor;
	unsigned flags, sources, targets;
	weft_peer_span output;
	struct {
		weft_peer_span send, recv;
	} pieces[WEFT_PEER_RANKS];
} weft_peer_call;

// weft_peer_descriptor is accel.PeerDescriptor. It is in host memory.
typedef struct {
	unsigned ticket;
	unsigned short ticket_index, next;
	weft_peer_call call;
} weft_peer_descriptor;

// weft_peer_requests has the calls of the ranks on one GPU. Its arrays are by rank.
typedef struct {
	unsigned long long states[WEFT_PEER_RANKS];
	weft_peer_descriptor descriptors[WEFT_PEER_RANKS];
} weft_peer_requests;

// weft_peer_control is the start of each rank's scratch memory, and starts as zeros. A kernel polls only
// its own rank's memory. A field with the index [rank] is written by that rank.
//
//	| weft_peer_control | flagged words | chunks | rings |
//	                    ^ flagged_at    ^ chunks_at      ^ rings_at
//
//	flagged words  [parity of the call][rank][block]   2 * WEFT_PEER_SMALL bytes each
//	chunks         [block][parity of the step][rank]   chunk_size bytes each
//	rings          [rank][channel][slot]               slot_size bytes each
typedef struct {
	weft_peer_queue queues[WEFT_PEER_QUEUES];
	unsigned long long failed; // a launch of this rank has failed, so all later ones do: their input may be its fill

	unsigned long long headers[2][WEFT_PEER_RANKS][WEFT_PEER_HEADER_WORDS]; // [parity of the call][rank]; flagged words
	unsigned long long steps[WEFT_PEER_BLOCKS][WEFT_PEER_RANKS];            // [block][rank]

	unsigned long long filled[WEFT_PEER_RANKS][WEFT_PEER_CHANNELS];  // [rank][channel]: the slots that it has sent to this rank
	unsigned long long emptied[WEFT_PEER_RANKS][WEFT_PEER_CHANNELS]; // [rank][channel]: the slots that it has received from this rank
	unsigned long long signatures[WEFT_PEER_RANKS][WEFT_PEER_CHANNELS][WEFT_PEER_SLOTS]; // [rank][channel]: of the send that a slot is part of

	// The first block of a leader's kernel passes the sharers' requests to the others. See peer_leader.h.
	unsigned long long published; // twice the number of its launch, plus 1 if it has failed
	weft_peer_requests requests;
	unsigned taken_tiles[WEFT_PEER_RANKS]; // by the rank whose part the row is; see tile_queue in peer_row.h
} weft_peer_control;

// weft_peer_collective_launch is the parameter of the kernels of collectives.
typedef struct {
	weft_peer_comm comm;
	unsigned kernel, op, is_signed, divisor;
	unsigned blocks;        // of the protocol; the leader's kernel may have more
	unsigned small_vectors; // the most that a block takes of each piece, with flags
	unsigned ticket;        // 0 in a graph
	unsigned ticket_index;  // in weft_peer_words.tickets
	weft_peer_call call;
} weft_peer_collective_launch;

// weft_peer_transfer is accel.PeerTransfer.
typedef struct {
	weft_peer_span span;
	unsigned long long signature;
} weft_peer_transfer;

// weft_peer_transfers_launch is the parameter of weft_peer_transfers. Row y of the grid takes batch y, and
// its first blocks are the channels.
typedef struct {
	weft_peer_comm comm;
	struct {
		unsigned queue, first, count, ticket, holds;
	} batches[WEFT_PEER_QUEUES - 1];
	weft_peer_transfer transfers[WEFT_PEER_TRANSFERS];
} weft_peer_transfers_launch;

#endif
