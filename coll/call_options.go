package coll

// CallOption changes one call. It is a value, and does not allocate.
type CallOption struct {
	manner    manner
	label     uint64
	factor    factor
	algorithm *string
	streamed  bool
	stream    uintptr
	group     *Group
}

// Label names a call. All ranks must give the same label, or none, so that calls
// with equal arguments cannot be crossed.
func Label(id uint64) CallOption { return CallOption{manner: labelled, label: id} }

// Reproducible makes a reduction combine the ranks' elements in rank order. Its bits
// then depend on the inputs alone: not on the count, the transports, the processors
// or the memory types. All ranks must give it. WEFT_REPRODUCIBLE gives it to every call.
func Reproducible() CallOption { return CallOption{manner: reproducible} }

// Premultiply makes a Sum multiply this rank's elements by x first. All ranks must
// give it, each with its own x, which for an integer type is a whole number. x and
// the products have the precision in which the type accumulates.
func Premultiply[T int | int64 | uint64 | float32 | float64](x T) CallOption {
	f := factor{real: float64(x), bits: uint64(int64(x))}
	if x > 0 {
		f.bits = uint64(x)
	}
	return CallOption{manner: premultiplied, factor: f}
}

// PremultiplyAt is [Premultiply] by the element of the call's type at addr, which is on a GPU or
// from ucm.Alloc. The call reads it as it does its input, so with OnStream a kernel may write it.
func PremultiplyAt(addr uintptr) CallOption {
	return CallOption{manner: premultiplied, factor: factor{stored: true, addr: addr}}
}

// ReportAlgorithm has a collective store the name of its algorithm in *name as it ends.
func ReportAlgorithm(name *string) CallOption { return CallOption{algorithm: name} }

func (k *call) apply(opts []CallOption) {
	for i := range opts {
		opt := &opts[i]
		k.manner |= opt.manner
		switch opt.manner {
		case labelled:
			k.label = opt.label
		case premultiplied:
			k.factor = opt.factor
		}
		if opt.streamed {
			k.streamed, k.stream, k.grouped = true, opt.stream, opt.group != nil
		}
	}
}

func reportAlgorithm(opts []CallOption, name string) {
	for i := range opts {
		if to := opts[i].algorithm; to != nil {
			*to = name
		}
	}
}
