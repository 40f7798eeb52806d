// Package tags lists the kinds of message that the ranks of a Comm send each other through ucp.
package tags

import (
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
)

// The tags carry no call number. Messages from one rank match in order, and no call follows a
// call that failed.
const (
	Join           ucp.Tag = iota // package bootstrap: join requests and replies
	Control                       // package fault: failure reports, status queries and votes
	Exchange                      // package step: the slots of an exchange without shared memory
	Data                          // package step: the data of a collective
	P2PHeader                     // package p2p: the sender's arguments
	P2PData                       // package p2p: the data
	JoinByID                      // package bootstrap: an empty message that announces a new connection
	P2PReply                      // package shared: whether the receiver has launched a copy kernel
	ControlBody                   // package fault: a control message that is too long for the receiver's buffer
	GraphP2PHeader                // P2PHeader of a send in a CUDA graph
	GraphP2PData                  // P2PData of such a send
	GPUMapping                    // package peer: requests to map GPU memory, and their replies
	Signal                        // package p2p: an empty message, whose tag also has the signal's number
)

// NumberShift is the position of a signal's number in its tag.
const NumberShift = 16

// MaxJoinRequest bounds the bytes in a join request, and so in the description of one rank.
const MaxJoinRequest = 64 << 10

// SecretBuffer wraps b for a message that holds addresses or keys. Both sides must use it.
//
// The RDMA transport encrypts messages, but not the data that a NIC reads or writes directly.
// A peer is never given direct access to a scattered buffer, so cutting b into two pieces makes
// it travel in messages at any size.
func SecretBuffer(b []byte) ucm.Buffer {
	first := min(len(b), 1)
	return ucm.Vector(ucm.Bytes(b[:first]), ucm.Bytes(b[first:]))
}
