//go:build cgo

package cudatest

import (
	"sync"
	"time"
	"unsafe"
)

// stallLimit turns a test that waits for its own stall into a failure.
const stallLimit = 20 * time.Second

// LongKernel is Block with a time limit, after which the test fails and the stream goes on.
func (s Stream) LongKernel() (resume func()) {
	unblock := s.Block()
	overdue := time.AfterFunc(stallLimit, func() {
		s.context.t.Error("the test waited for a stream that it had blocked")
		unblock()
	})
	resume = func() {
		overdue.Stop()
		unblock()
	}
	s.context.t.Cleanup(resume)
	return resume
}

// StallDriver makes the application free memory while a kernel runs, until resume is called. It
// returns once that free blocks other calls into the driver.
func (c Context) StallDriver() (resume func()) {
	endKernel := c.NewStream().LongKernel()
	var calls sync.WaitGroup
	resume = func() {
		endKernel()
		calls.Wait()
	}
	c.t.Cleanup(resume)
	freed := make(chan struct{})
	calls.Go(func() {
		defer close(freed)
		c.AllocAndFree()
	})
	for {
		returned := make(chan struct{})
		calls.Go(func() {
			defer close(returned)
			c.createAndDestroyStream()
		})
		select {
		case <-returned:
			time.Sleep(time.Millisecond)
		case <-freed:
			c.t.Fatal("a free did not block the driver")
		case <-time.After(50 * time.Millisecond):
			return resume
		}
	}
}

func (c Context) createAndDestroyStream() {
	const nonBlocking = 1
	var handle uintptr
	c.call("cuStreamCreate", uintptr(unsafe.Pointer(&handle)), nonBlocking)
	c.call("cuStreamDestroy_v2", handle)
}
