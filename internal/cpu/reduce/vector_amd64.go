package reduce

import "golang.org/x/sys/cpu"

var (
	hasAVX2   = cpu.X86.HasAVX2 && cpu.X86.HasF16C
	hasAVX512 = hasAVX2 && cpu.X86.HasAVX512F && cpu.X86.HasAVX512BW && cpu.X86.HasAVX512DQ

	instructionSets = []instructionSet{{"AVX-512", tileAVX512, hasAVX512}, {"AVX2", tileAVX2, hasAVX2}}
)

// fold uses direct calls, because a call through a func value would make every buffer escape to the heap.
func (s *instructionSet) fold(typ Type, t *task) {
	if s.tile == tileAVX512 {
		foldAVX512(typ, t)
	} else {
		foldAVX2(typ, t)
	}
}
