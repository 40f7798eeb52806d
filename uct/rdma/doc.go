// Package rdma is the transport over InfiniBand and RoCE. Importing it registers
// it, as plugin/rdma does. It needs cgo, and opens libibverbs at run time.
//
// A connection has up to four rails, each a pair of ports, and keeps the socket
// that wire-up used. On each rail, each side has three queue pairs:
//
//	messages  <--->  messages     sends, into the device's shared receive queue
//	initiator ---->  target       our gets, puts and atomics
//	target    <----  initiator    the peer's
//
// A target is in a protection domain of its own, with what was opened to that peer
// and nothing else. A refused access stops one initiator and its target, which are
// then replaced; nothing else notices.
//
// Messages take the first rail that works, and after the last the socket. Each is
// numbered, and kept until the peer acknowledges it. Copies are cut into segments,
// which go to whichever rail would finish them first. The socket carries the
// notices that recovery needs, and tells of the peer's death. If the socket is cut,
// heartbeats on the rails do that. Between hosts, messages and notices are encrypted.
package rdma

import "github.com/weft/weft/uct"

func init() {
	uct.Register(uct.Transport{Name: "rdma", Summary: "InfiniBand and RoCE through libibverbs", Open: open, Predict: predict})
}
