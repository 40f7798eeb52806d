package cuda

// #include "calls.h"
import "C"

import "errors"

// Capturing reports whether an application's stream is capturing a graph.
func (d *driver) Capturing(device int, stream uintptr) (bool, error) {
	_, err := d.streamContext(device, stream)
	if errors.Is(err, errCapturing) {
		return true, nil
	}
	return false, err
}

// CopyOn queues a copy on an application's stream.
func (d *driver) CopyOn(device int, stream, dst, src uintptr, n int) error {
	context, err := d.streamContext(device, stream)
	if err != nil {
		return err
	}
	return d.check(C.weft_cuda_copy(context, C.uintptr_t(stream), C.uintptr_t(dst), C.uintptr_t(src), C.size_t(n)))
}
