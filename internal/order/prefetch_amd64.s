#include "textflag.h"

// func PrefetchForWrite(word *atomic.Uint64)
TEXT ·PrefetchForWrite(SB), NOSPLIT, $0-8
	MOVQ word+0(FP), AX
	BYTE $0x0f; BYTE $0x0d; BYTE $0x08 // PREFETCHW (AX), which the assembler lacks
	RET
