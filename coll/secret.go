package coll

import "github.com/weft/weft/ucm"

// secretBuffer returns b for a message that holds addresses or keys. Both sides must use it.
//
// RDMA encrypts messages, but not what a NIC reads or writes. A peer is never given direct
// access to a scattered buffer, so the two pieces make the data travel in messages at any size.
func secretBuffer(b []byte) ucm.Buffer {
	first := min(len(b), 1)
	return ucm.Vector(ucm.Bytes(b[:first]), ucm.Bytes(b[first:]))
}
