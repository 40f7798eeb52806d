package reduce

// shortBytes is the largest sum that takes less time than the setup of the portable kernel.
const shortBytes = 64

// sumShort runs the job if it is a short, plain sum of 32- or 64-bit elements, and reports whether it did.
func sumShort(dst []byte, inputs [][]byte, job *Job) bool {
	if len(dst) > shortBytes || job.Op != Sum || job.Divisor > 1 || len(job.Scales)+len(job.Mirrors) > 0 {
		return false
	}
	switch job.Type {
	case Float32:
		sumEach[float32](dst, inputs, job.Canonical)
	case Float64:
		sumEach[float64](dst, inputs, job.Canonical)
	case Int32, Uint32:
		sumEach[uint32](dst, inputs, false)
	case Int64, Uint64:
		sumEach[uint64](dst, inputs, false)
	default:
		return false
	}
	return true
}

func sumEach[T float32 | float64 | uint32 | uint64](dst []byte, inputs [][]byte, canonical bool) {
	var partial [shortBytes / 4]T // since dst may be an input
	result := view[T](dst)
	sums := partial[:len(result)]
	for i, v := range view[T](inputs[0])[:len(sums)] {
		sums[i] = v
	}
	for _, input := range inputs[1:] {
		for i, v := range view[T](input)[:len(sums)] {
			sums[i] += v
		}
	}
	anyNaN := false
	for i, v := range sums {
		result[i] = v
		anyNaN = anyNaN || v != v
	}
	if canonical && anyNaN {
		canonicalize(result)
	}
}
