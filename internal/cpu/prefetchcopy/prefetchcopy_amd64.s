//go:build !race

#include "go_asm.h"
#include "textflag.h"

// The assembler lacks this instruction.
#define PREFETCHW_AX BYTE $0x0f; BYTE $0x0d; BYTE $0x08
#define PREFETCHW_AHEAD_OF_SI BYTE $0x0f; BYTE $0x0d; BYTE $0x8e; LONG $const_ahead

#define COPY_LINES(FETCH_SOURCE) \
	MOVQ    dst+0(FP), AX;               \
	MOVQ    src+8(FP), SI;               \
	MOVQ    n+16(FP), CX;                \
	ADDQ    $const_ahead, AX;            \
line:                                        \
	FETCH_SOURCE;                        \
	PREFETCHW_AX;                        \
	VMOVDQU (SI), Y0;                    \
	VMOVDQU 32(SI), Y1;                  \
	VMOVDQU Y0, -const_ahead(AX);        \
	VMOVDQU Y1, (32-const_ahead)(AX);    \
	ADDQ    $const_line, SI;             \
	ADDQ    $const_line, AX;             \
	SUBQ    $const_line, CX;             \
	JNZ     line;                        \
	VZEROUPPER

// func prefetchStart(dst, src *byte)
TEXT ·prefetchStart(SB), NOSPLIT, $0-16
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
	COPY_LINES(PREFETCHT0 const_ahead(SI))
	RET

// func copyLinesExclusive(dst, src *byte, n int)
TEXT ·copyLinesExclusive(SB), NOSPLIT, $0-24
	COPY_LINES(PREFETCHW_AHEAD_OF_SI)
	RET
