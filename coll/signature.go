package coll

import (
	"encoding/binary"
	"fmt"
	"strings"
)

// collective is a kind of call.
type collective uint8

const (
	barrier collective = iota
	allReduce
	reduceToRoot
	reduceScatter
	allGather
	broadcast
	allToAll
	gather
	scatter
	joining
	splitting
	growing
	registering
	deregistering
)

// traits say how a collective's data flows.
type traits struct {
	name     string
	moves    bool // it has buffers
	reduces  bool
	fromRoot bool // only the root has input
	toRoot   bool // only the root has output
	deals    bool // the input has a block for each rank
	collects bool // the output has a block from each rank
}

var traitsOf = [...]traits{
	barrier:       {name: "Barrier"},
	allReduce:     {name: "AllReduce", moves: true, reduces: true},
	reduceToRoot:  {name: "Reduce", moves: true, reduces: true, toRoot: true},
	reduceScatter: {name: "ReduceScatter", moves: true, reduces: true, deals: true},
	allGather:     {name: "AllGather", moves: true, collects: true},
	broadcast:     {name: "Broadcast", moves: true, fromRoot: true},
	allToAll:      {name: "AllToAll", moves: true, deals: true, collects: true},
	gather:        {name: "Gather", moves: true, toRoot: true, collects: true},
	scatter:       {name: "Scatter", moves: true, fromRoot: true, deals: true},
	joining:       {name: "Join"},
	splitting:     {name: "Split"},
	growing:       {name: "Grow"},
	registering:   {name: "Register"},
	deregistering: {name: "Deregister"},
}

// manner holds the options that all ranks must give alike.
type manner uint8

const (
	labelled manner = 1 << iota
	varying         // blocks differ in length
	premultiplied
	reproducible
	windowed // a buffer lies in a window
	// Ranks may differ in these two, and then start the call again.
	offered   // to the GPUs, which takes all ranks
	piecewise // in rounds, which any rank can ask for

	// negotiated calls take steps of their own before they move data.
	negotiated = varying | premultiplied | windowed | piecewise
)

// signature is what all ranks must pass alike.
type signature struct {
	// count is the elements in a block, or its bytes if the call does not reduce.
	// A call that moves nothing puts its one number here.
	count  int
	label  uint64
	root   int
	kind   collective
	dtype  DType
	op     Op
	manner manner
}

func (s *signature) traits() *traits { return &traitsOf[s.kind] }

func (s *signature) has(m manner) bool { return s.manner&m != 0 }

func (s *signature) name() string {
	if s.has(varying) {
		return s.traits().name + "V"
	}
	return s.traits().name
}

func (s signature) String() string {
	if int(s.kind) >= len(traitsOf) {
		return fmt.Sprintf("collective(%d)", s.kind)
	}
	var arguments []string
	add := func(wanted bool, format string, args ...any) {
		if wanted {
			arguments = append(arguments, fmt.Sprintf(format, args...))
		}
	}
	t, fixed := s.traits(), !s.has(varying)
	add(t.reduces && fixed, "count %d", s.count)
	add(t.moves && !t.reduces && fixed || s.kind == registering, "%d bytes", s.count)
	add(s.kind == growing, "by %d", s.count)
	add(s.kind == deregistering, "window %d", s.count)
	add(t.reduces, "%s, %s", s.dtype, s.op)
	add(t.fromRoot || t.toRoot, "root %d", s.root)
	add(s.has(premultiplied), "premultiplied")
	add(s.has(reproducible), "reproducible")
	add(s.has(windowed), "in a window")
	text := fmt.Sprintf("%s(%s)", s.name(), strings.Join(arguments, ", "))
	if s.has(labelled) {
		text += fmt.Sprintf(" with label %d", s.label)
	}
	return text
}

// header is a signature as it travels:
//
//	0       8       16     20     21      22   23       24
//	| count | label | root | kind | dtype | op | manner |
type header [headerSize]byte

const headerSize = 24

var le = binary.LittleEndian

func (h *header) encode(s *signature) {
	le.PutUint64(h[0:], uint64(s.count))
	le.PutUint64(h[8:], s.label)
	le.PutUint64(h[16:], uint64(uint32(s.root))|uint64(s.kind)<<32|uint64(s.dtype)<<40|uint64(s.op)<<48|uint64(s.manner)<<56)
}

// equal is inlined, while == would be a call.
func (h *header) equal(other *header) bool {
	return le.Uint64(h[0:]) == le.Uint64(other[0:]) && le.Uint64(h[8:]) == le.Uint64(other[8:]) && le.Uint64(h[16:]) == le.Uint64(other[16:])
}

func (h *header) decode() signature {
	return signature{
		count: int(le.Uint64(h[0:])), label: le.Uint64(h[8:]), root: int(le.Uint32(h[16:])),
		kind: collective(h[20]), dtype: DType(h[21]), op: Op(h[22]), manner: manner(h[23]),
	}
}
