#include "textflag.h"

// func PrefetchForWrite(word *atomic.Uint64)
TEXT ·PrefetchForWrite(SB), NOSPLIT, $0-8
	MOVQ word+0(FP), AX
	BYTE $0x0f; BYTE $0x0d; BYTE $0x08 // PREFETCHW (AX), which the assembler lacks
	RET

// func PrefetchAllForWrite(b []byte)
TEXT ·PrefetchAllForWrite(SB), NOSPLIT, $0-24
	MOVQ b_base+0(FP), AX
	MOVQ b_len+8(FP), BX
	ADDQ AX, BX
	JMP  more

line:
	BYTE $0x0f; BYTE $0x0d; BYTE $0x08
	ADDQ $64, AX

more:
	CMPQ AX, BX
	JB   line
	RET
