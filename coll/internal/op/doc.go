// Package op describes one call of a collective: its arguments, the checks that a rank can make
// alone, and the signature that all ranks compare. It also defines [Backend], the interface of
// the code that carries a call out. It does no communication.
//
// A block is the part of a buffer that belongs to one rank. For example, the output of AllGather
// has one block for each rank, and the input of AllReduce is a single block.
package op
