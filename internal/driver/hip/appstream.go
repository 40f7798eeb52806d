package hip

// #include "calls.h"
import "C"

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/weft/weft/internal/accel"
)

var _ accel.StreamOrderer = (*driver)(nil)

// blocked is global, because a process has one HIP runtime.
var blocked accel.BlockedStreams

func describeStream(stream accel.AppStream) (C.weft_hip_stream, error) {
	s := C.weft_hip_describe_stream(C.int(stream.Device), C.uintptr_t(stream.Handle))
	if s.capturing {
		return s, errors.New("the HIP stream is capturing a graph, which cannot include a transfer: end the capture first")
	}
	return s, check(s.result)
}

// FindStream needs no context: in HIP each thread has a current device, at first device 0.
func (d *driver) FindStream(handle uintptr, kind accel.Kind, device int) (accel.AppStream, error) {
	if accel.IsDefaultStream(handle) && kind == accel.DeviceMemory {
		return accel.PrimaryStream(handle, device), nil
	}
	found := C.weft_hip_stream_device(C.uintptr_t(handle))
	return accel.PrimaryStream(handle, int(found.value)), check(found)
}

func (d *driver) RecordEvent(stream accel.AppStream) (accel.Event, error) {
	if _, err := describeStream(stream); err != nil {
		return nil, err
	}
	return d.gpus[stream.Device].record(C.uintptr_t(stream.Handle), false)
}

// BlockStream makes the stream wait until a signal has reached its next value. A signal only
// increases, so a stream that reaches its wait late still passes.
func (d *driver) BlockStream(stream accel.AppStream, stop func(error)) (release func() error, err error) {
	s, err := describeStream(stream)
	if err != nil {
		return nil, err
	}
	g := d.gpus[stream.Device]
	switch {
	case !g.canWait:
		return nil, fmt.Errorf("streams of ROCm device %d cannot wait for a value: use the blocking call", g.ordinal)
	case bool(s.least_priority):
		return nil, errors.New("a HIP stream of the least priority would stall the copy that it waits for: use another, or the blocking call")
	}
	signal, err := g.takeSignal()
	if err != nil {
		return nil, err
	}
	next := atomic.LoadUint64(signal) + 1
	release = blocked.Begin(func() {
		atomic.StoreUint64(signal, next)
		g.signals.put(signal)
	}, func() {
		if probe, err := d.NewStream(int(g.ordinal)); err == nil {
			_ = probe.Close() // only the duration of the calls matters
		}
	}, stop)
	if err := check(C.weft_hip_wait_for_signal(g.ordinal, C.uintptr_t(stream.Handle), (*C.uint64_t)(signal), C.uint64_t(next))); err != nil {
		return nil, errors.Join(err, release())
	}
	return release, nil
}

func (g *gpu) takeSignal() (*uint64, error) {
	if signal := g.signals.take(); signal != nil {
		return signal, nil
	}
	var signal *C.uint64_t
	err := check(C.weft_hip_create_signal(g.ordinal, &signal))
	return (*uint64)(signal), err
}
