// Package vote decides which ranks of a failed communicator go on. It is a state machine
// with no I/O, clock or lock: its owner passes in messages, lost connections and the
// time, and sends what it asks to send.
//
// # Agreement
//
// The protocol is single-decree Paxos. The value is the list of survivors. Every rank is an
// acceptor for as long as its communicator is open, so promises last across retries. The
// lowest available rank leads. A participant is a rank that has called Shrink, and so sends a
// [ShrinkRequest] with its messages. The leader waits until every other rank is a participant, or
// is lost, excluded or silent for too long. It then runs a ballot, which all participants must answer:
//
//	leader                    participant
//	        -- Ping -->
//	        <-- Pong --       with its ShrinkRequest
//	        -- Prepare -->
//	        <-- Promise --    with the value that it has accepted before, if any
//	        -- Accept -->     the list of survivors
//	        <-- Accepted --
//	        -- Decided -->
//
// A ballot needs a quorum of the communicator's original size. Ranks that have died, closed
// or gone silent still count in that size. So timeouts and lost connections choose whom a
// leader proposes, but they can never produce two decisions.
//
// A quorum is more than half of the ranks, or exactly half. Any two halves that contain
// rank 0 overlap, and so do any two halves that lack it. Only one of those two kinds is ever
// a quorum: the first to claim the [Witness], or the kind with rank 0 if there is no witness.
//
// # Forced decisions
//
// If all participants allow a minority, the ballot is forced: it needs no quorum, and other
// groups may decide too. Forced values are stored apart, so they cannot displace a value
// that a quorum has accepted. Only forced ballots can follow a decision. Each decision that
// includes a rank starts a new generation of the protocol among its members.
package vote
