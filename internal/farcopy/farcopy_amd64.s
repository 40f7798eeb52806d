//go:build !race

#include "go_asm.h"
#include "textflag.h"

// The assembler lacks this instruction.
#define PREFETCHW_AX BYTE $0x0f; BYTE $0x0d; BYTE $0x08

// func fetchStart(dst, src *byte)
TEXT ·fetchStart(SB), NOSPLIT, $0-16
	MOVQ dst+0(FP), AX
	MOVQ src+8(FP), SI
	MOVQ $const_ahead, CX

line:
	PREFETCHT0 (SI)
	PREFETCHW_AX
	ADDQ       $const_line, SI
	ADDQ       $const_line, AX
	SUBQ       $const_line, CX
	JNZ        line
	RET

// func copyLines(dst, src *byte, n int)
TEXT ·copyLines(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), AX
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX
	ADDQ $const_ahead, AX

line:
	PREFETCHT0 const_ahead(SI)
	PREFETCHW_AX
	VMOVDQU    (SI), Y0
	VMOVDQU    32(SI), Y1
	VMOVDQU    Y0, -const_ahead(AX)
	VMOVDQU    Y1, (32-const_ahead)(AX)
	ADDQ       $const_line, SI
	ADDQ       $const_line, AX
	SUBQ       $const_line, CX
	JNZ        line
	VZEROUPPER
	RET
