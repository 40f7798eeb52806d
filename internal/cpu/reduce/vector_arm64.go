package reduce

import "golang.org/x/sys/cpu"

var instructionSets = []instructionSet{{"NEON", tileNEON, cpu.ARM64.HasASIMD}}

func (*instructionSet) fold(typ Type, t *task) { foldNEON(typ, t) }
