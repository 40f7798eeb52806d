package main

import (
	"bytes"
	"fmt"
	"math/bits"
	"strings"
)

// neon writes arm64 assembly as text, since avo knows x86 only.
type neon struct{ text bytes.Buffer }

func (*neon) vectorSize() int { return 16 }

func (n *neon) assembly() ([]byte, error) {
	return append([]byte(header+"#include \"go_asm.h\"\n#include \"textflag.h\"\n"), n.text.Bytes()...), nil
}

func (n *neon) line(format string, args ...any) { fmt.Fprintf(&n.text, "\t"+format+"\n", args...) }

func (n *neon) begin(function string) {
	fmt.Fprintf(&n.text, "\n// func %s(t *task)\nTEXT ·%[1]s(SB), NOSPLIT, $0-8\n", function)
	n.line("MOVD t+0(FP), R%d", rTask)
}

func (n *neon) ret() { n.line("RET") }

func (n *neon) label(name string) { fmt.Fprintf(&n.text, "\n%s:\n", name) }

func (n *neon) jump(label string) { n.line("B %s", label) }

var branches = [...]string{equal: "BEQ", unequal: "BNE"}

func (n *neon) branch(a register, c condition, b register, label string) {
	n.line("CMP R%d, R%d", b, a)
	n.line("%s %s", branches[c], label)
}

func (n *neon) branchValue(a register, c condition, value int, label string) {
	if value == 0 {
		n.line("%s R%d, %s", [...]string{equal: "CBZ", unequal: "CBNZ"}[c], a, label)
		return
	}
	n.line("CMP $%d, R%d", value, a)
	n.line("%s %s", branches[c], label)
}

func (f field) arm64() string {
	if f.offset == "" {
		return fmt.Sprintf("%d(R%d)", f.plus, f.base)
	}
	return fmt.Sprintf("%s+%d(R%d)", f.offset, f.plus, f.base)
}

func (n *neon) loadWord(dst register, src field) { n.line("MOVD %s, R%d", src.arm64(), dst) }

func (n *neon) move(dst, src register) { n.line("MOVD R%d, R%d", src, dst) }

func (n *neon) advance(r register, by int) { n.line("ADD $%d, R%d", by, r) }

func (n *neon) skipSlices(r, count register) {
	n.line("ADD R%d<<4, R%d", count, r)
	n.line("ADD R%d<<3, R%d", count, r)
}

func log2(size int) int { return bits.TrailingZeros(uint(size)) }

func (n *neon) seek(size int) { n.line("ADD R%d<<%d, R%d", rAt, log2(size), rData) }

// list names the low bytes of each of a group's registers.
func list(g group, bytes int) string {
	names := make([]string, tileVectors)
	for i := range names {
		names[i] = fmt.Sprintf("V%d.B%d", g.vector(i), bytes)
	}
	return "[" + strings.Join(names, ", ") + "]"
}

func (n *neon) load(g group, size int, l lane) {
	n.seek(size)
	bytes := n.vectorSize() / l.size * size
	if bytes > 4 {
		n.line("VLD1 (R%d), %s", rData, list(g, bytes))
		return
	}
	for i := range tileVectors {
		n.line("FMOVS %d(R%d), F%d", i*bytes, rData, g.vector(i))
	}
}

func (n *neon) loadExtended(g group, size int) {
	n.load(g, size, f32)
	for i := range tileVectors {
		n.line(map[int]string{1: "VUXTL V%d.B8, V%[1]d.H8", 2: "VUXTL V%d.H4, V%[1]d.S4"}[size], g.vector(i))
	}
}

func (n *neon) store(g group, size int, l lane) {
	n.seek(size)
	bytes := n.vectorSize() / l.size * size
	if bytes > 4 {
		n.line("VST1 %s, (R%d)", list(g, bytes), rData)
		return
	}
	for i := range tileVectors {
		n.line("FMOVS F%d, %d(R%d)", g.vector(i), i*bytes, rData)
	}
}

// prefetch does nothing, since no Arm core has been measured.
func (*neon) prefetch(int, lane, bool) {}

func (n *neon) splat(l lane, bits uint64) {
	n.line("MOVD $%#x, R%d", bits, rTemp)
	n.duplicate(l)
}

func (n *neon) splatField(l lane, src field) {
	n.loadWord(rTemp, src)
	n.duplicate(l)
}

func (n *neon) duplicate(l lane) {
	n.line("VDUP R%d, V%d.%s", rTemp, constant.vector(0), map[int]string{1: "B16", 4: "S4", 8: "D2"}[l.size])
}
