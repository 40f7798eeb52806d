#include "textflag.h"

// func PrefetchForWrite(word *atomic.Uint64)
TEXT ·PrefetchForWrite(SB), NOSPLIT, $0-8
	MOVQ word+0(FP), AX
	BYTE $0x0f; BYTE $0x0d; BYTE $0x08 // PREFETCHW (AX), which the assembler lacks
	RET

// func PrefetchEvery(b []byte, stride int)
TEXT ·PrefetchEvery(SB), NOSPLIT, $0-32
	MOVQ b_base+0(FP), AX
	MOVQ b_len+8(FP), BX
	MOVQ stride+24(FP), CX
	ADDQ AX, BX

line:
	PREFETCHT0 (AX)
	ADDQ       CX, AX
	CMPQ       AX, BX
	JB         line
	RET

// func PrefetchEveryForWrite(b []byte, stride int)
TEXT ·PrefetchEveryForWrite(SB), NOSPLIT, $0-32
	MOVQ b_base+0(FP), AX
	MOVQ b_len+8(FP), BX
	MOVQ stride+24(FP), CX
	ADDQ AX, BX

line:
	BYTE $0x0f; BYTE $0x0d; BYTE $0x08
	ADDQ CX, AX
	CMPQ AX, BX
	JB   line
	RET
