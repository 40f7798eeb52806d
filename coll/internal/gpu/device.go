package gpu

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft/weft/coll/internal/fault"
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

// Algorithm is the name that calls report if they run as kernels.
const Algorithm = "gpu"

// StagedWarning is logged once if a collective on GPU buffers does not run as kernels.
const StagedWarning = "a collective on GPU buffers is staged through the host"

// Device is a CUDA GPU whose streams use host memory of a Comm.
type Device struct {
	accel.Engine // nil until Open
	Driver       accel.KernelDriver
	Ordinal      int

	faultErr atomic.Pointer[error] // set once a probe by CheckFault has found that the GPU has faulted
	probedAt atomic.Int64          // a result of fault.Now
	probing  sync.Mutex            // held while a probe runs; CloseAndFree takes it and never unlocks it

	// Users counts the goroutines that release the streams of failed calls. The engine closes after them.
	Users sync.WaitGroup

	drained     chan struct{}  // closes when no stream can use the host memory any more
	memoryUsers sync.WaitGroup // the goroutines that use the host memory; they end when drained closes
}

// DeviceAt returns the device with an ordinal.
func DeviceAt(ordinal int) (*Device, error) {
	driver, err := accel.Open(accel.CUDA)
	if err != nil {
		return nil, err
	}
	kernelDriver, ok := driver.(accel.KernelDriver)
	if !ok {
		return nil, errors.New("the driver has no kernels")
	}
	return &Device{Driver: kernelDriver, Ordinal: ordinal, drained: make(chan struct{})}, accel.CheckDevice(driver, ordinal)
}

// FindDevice returns the device of the call's first buffer. If all buffers are empty, it returns
// the device of the call's stream.
func FindDevice(k *op.Call) (*Device, error) {
	d, err := DeviceAt(0)
	if err != nil {
		return nil, err
	}
	if b := k.FirstBuffer(); b.Len() > 0 {
		d.Ordinal, err = d.Locate(b)
		return d, err
	}
	stream, err := FindStream(k, 0)
	d.Ordinal = stream.Device
	return d, err
}

// Locate returns the ordinal of the device that has b.
func (d *Device) Locate(b ucm.Buffer) (int, error) {
	return (&accel.Locator{Driver: d.Driver}).Device(b.Pointer(), b.Type().String())
}

// CheckAccess returns an error unless kernels can use all buffers of the call.
func (d *Device) CheckAccess(k *op.Call) error {
	for b := range k.Buffers {
		if err := d.CheckAccessTo(b); err != nil {
			return err
		}
	}
	return nil
}

// CheckAccessTo is CheckAccess for one buffer.
func (d *Device) CheckAccessTo(b ucm.Buffer) error {
	switch {
	case b.Len() == 0:
		return nil
	case b.Type() == memtype.CUDAManaged:
		return d.Driver.CheckUnified(d.Ordinal, b.Pointer(), b.Len())
	}
	return d.EnableAccess(b.Pointer(), b.Len())
}

// CheckFactor returns an error if the call has a stored factor that kernels cannot read.
func CheckFactor(k *op.Call) error {
	switch {
	case !k.Factor.Stored:
	case k.FactorBuffer.Type() != memtype.CUDA:
		return fmt.Errorf("the factor is in %s memory", k.FactorBuffer.Type())
	case k.Factor.Addr%uintptr(k.DType.Size()) != 0:
		return errors.New("the factor is not aligned")
	case k.FactorBuffer.Overlaps(k.Recv.Whole):
		return errors.New("the factor lies within recv")
	}
	return nil
}

func (d *Device) UUID() [16]byte { return d.Driver.Devices()[d.Ordinal].UUID }

// faultProbeDelay is how long a wait may take before CheckFault starts to ask the driver.
const faultProbeDelay = time.Second

// CheckFault returns an error if the GPU has faulted, which nothing else would report to a caller
// that polls host memory. It asks the driver on another goroutine, because the driver may be
// blocked by a stream that the caller has to release after a failure.
func (d *Device) CheckFault(waitingSince time.Time) error {
	if time.Since(waitingSince) < faultProbeDelay {
		return nil
	}
	now := fault.Now()
	probeIsDue := now-time.Duration(d.probedAt.Load()) > faultProbeDelay/4
	if probeIsDue && d.probing.TryLock() {
		d.probedAt.Store(int64(now))
		go func() {
			defer d.probing.Unlock()
			if err := d.Fault(); err != nil {
				d.faultErr.Store(&err)
			}
		}()
	}
	if err := d.faultErr.Load(); err != nil {
		return fmt.Errorf("the GPU has failed: %w", *err)
	}
	return nil
}

// closeTimeout bounds CloseAndFree. Closing the engine waits for all work that the application has enqueued.
const closeTimeout = time.Second

// CloseAndFree closes the engine, and calls free once nothing uses the host memory. That may happen
// after CloseAndFree has returned.
func (d *Device) CloseAndFree(free func() error) error {
	closed := make(chan error, 1)
	go func() {
		d.Users.Wait()
		d.probing.Lock()
		err := d.Close()
		close(d.drained)
		d.memoryUsers.Wait()
		closed <- errors.Join(err, free())
	}()
	select {
	case err := <-closed:
		return err
	case <-time.After(closeTimeout):
		return nil
	}
}
