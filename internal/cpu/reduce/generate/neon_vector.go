package main

import "fmt"

// opcode is an instruction with its size and register fields clear. Go's assembler
// lacks most vector arithmetic, so all of it is written as words, each with a
// comment in Arm's syntax.
type opcode struct {
	name string
	bits uint32
}

var (
	integerOpcodes = map[operation]opcode{
		add: {"add", 0x4e208400}, subtract: {"sub", 0x6e208400}, multiply: {"mul", 0x4e209c00},
	}
	orderOpcodes = map[kind]map[operation]opcode{
		signed:   {minimum: {"smin", 0x4e206c00}, maximum: {"smax", 0x4e206400}},
		unsigned: {minimum: {"umin", 0x6e206c00}, maximum: {"umax", 0x6e206400}},
	}
	floatOpcodes = map[operation]opcode{
		add: {"fadd", 0x4e20d400}, multiply: {"fmul", 0x6e20dc00}, divide: {"fdiv", 0x6e20fc00},
		minimum: {"fmin", 0x4ea0f400}, maximum: {"fmax", 0x4e20f400},
	}
	bitOpcodes     = map[operation]opcode{and: {"and", 0x4e201c00}, or: {"orr", 0x4ea01c00}}
	greaterOpcodes = map[kind]opcode{signed: {"cmgt", 0x4e203400}, unsigned: {"cmhi", 0x6e203400}}

	floatsEqual   = opcode{"fcmeq", 0x4e20e400}
	insertIfTrue  = opcode{"bit", 0x6ea01c00}
	insertIfFalse = opcode{"bif", 0x6ee01c00}
)

// three writes dst = a op b.
func (n *neon) three(op opcode, l lane, dst, a, b int) {
	size := log2(l.size)
	if l.kind == float {
		size -= log2(f32.size)
	}
	shape := map[int]string{1: "16b", 4: "4s", 8: "2d"}[l.size]
	n.word(op.bits|uint32(size<<22|b<<16|a<<5|dst),
		fmt.Sprintf("%s v%d.%s, v%d.%[3]s, v%[5]d.%[3]s", op.name, dst, shape, a, b))
}

// two writes an instruction with one source, whose bits include its size.
func (n *neon) two(format string, bits uint32, dst, src int) {
	n.word(bits|uint32(src<<5|dst), fmt.Sprintf(format, dst, src))
}

func (n *neon) word(bits uint32, comment string) { n.line("WORD $0x%08x // %s", bits, comment) }

func (n *neon) copy(dst, src group) { n.compute(or, dst, src, src) }

func (n *neon) compute(op operation, dst, a, b group) {
	for i := range tileVectors {
		n.single(op, u32, dst.vector(i), a.vector(i), b.vector(i))
	}
}

func (n *neon) apply(op operation, l lane, dst, src group) {
	for i := range tileVectors {
		switch a, b := dst.vector(i), src.vector(i); {
		case l.kind == float || l.size < 8 || op == add:
			n.single(op, l, a, a, b)
		case op == multiply:
			n.multiply64(a, b)
		case op == minimum:
			n.three(greaterOpcodes[l.kind], l, scratch0, a, b)
			n.three(insertIfTrue, u8, a, b, scratch0)
		default:
			n.three(greaterOpcodes[l.kind], l, scratch0, b, a)
			n.three(insertIfTrue, u8, a, b, scratch0)
		}
	}
}

func (n *neon) single(op operation, l lane, dst, a, b int) {
	switch {
	case l.kind == float:
		n.three(floatOpcodes[op], l, dst, a, b)
	case op == and || op == or:
		n.three(bitOpcodes[op], u8, dst, a, b)
	case op == minimum || op == maximum:
		n.three(orderOpcodes[l.kind][op], l, dst, a, b)
	default:
		n.three(integerOpcodes[op], l, dst, a, b)
	}
}

// multiply64 adds the three products of halves that reach the low 64 bits.
func (n *neon) multiply64(a, b int) {
	const cross, lowA, lowB = scratch0, scratch1, scratch2
	n.two("rev64 v%d.4s, v%d.4s", 0x4ea00800, cross, b)
	n.single(multiply, u32, cross, cross, a)
	n.two("uaddlp v%d.2d, v%d.4s", 0x6ea02800, cross, cross)
	n.two("xtn v%d.2s, v%d.2d", 0x0ea12800, lowA, a)
	n.two("xtn v%d.2s, v%d.2d", 0x0ea12800, lowB, b)
	n.line("VSHL $32, V%d.D2, V%d.D2", cross, a)
	n.word(0x2ea08000|uint32(lowB<<16|lowA<<5|a), fmt.Sprintf("umlal v%d.2d, v%d.2s, v%d.2s", a, lowA, lowB))
}

func (n *neon) shiftLeft(dst, src group, bits int) { n.shift("VSHL", dst, src, bits) }

func (n *neon) shiftRight(dst, src group, bits int) { n.shift("VUSHR", dst, src, bits) }

func (n *neon) shift(name string, dst, src group, bits int) {
	for i := range tileVectors {
		n.line("%s $%d, V%d.S4, V%d.S4", name, bits, src.vector(i), dst.vector(i))
	}
}

func (n *neon) replaceNaNs(l lane, g group) {
	for i := range tileVectors {
		n.three(floatsEqual, l, scratch0, g.vector(i), g.vector(i))
		n.three(insertIfFalse, u8, g.vector(i), constant.vector(0), scratch0)
	}
}

func (n *neon) widenFloat16(g group) { n.convert(g, "fcvtl v%d.4s, v%d.4h", 0x0e217800) }

func (n *neon) roundFloat16(g group) { n.convert(g, "fcvtn v%d.4h, v%d.4s", 0x0e216800) }

func (n *neon) pack(g group, size int) {
	n.convert(g, "xtn v%d.4h, v%d.4s", 0x0e612800)
	if size == 1 {
		n.convert(g, "xtn v%d.8b, v%d.8h", 0x0e212800)
	}
}

func (n *neon) convert(g group, format string, bits uint32) {
	for i := range tileVectors {
		n.two(format, bits, g.vector(i), g.vector(i))
	}
}
