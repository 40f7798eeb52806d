package coll

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
)

// device is a CUDA GPU whose streams use host memory of a Comm's.
type device struct {
	accel.Engine
	driver  accel.KernelDriver
	ordinal int

	fault    atomic.Pointer[error]
	probedAt atomic.Int64 // since epoch
	probing  sync.Mutex

	drained  chan struct{}  // closes when no stream can still use that memory
	watchers sync.WaitGroup // use it until then, or a little longer
}

// findDevice returns that of the call's first buffer, or if all are empty, of its stream.
func findDevice(k *call) (*device, error) {
	driver, err := accel.Open(accel.CUDA)
	if err != nil {
		return nil, err
	}
	var able bool
	d := &device{drained: make(chan struct{})}
	d.driver, able = driver.(accel.KernelDriver)
	if !able {
		return nil, errors.New("the driver has no kernels")
	}
	if b := k.firstBuffer(); b.Len() > 0 {
		d.ordinal, err = d.locate(b)
		return d, err
	}
	s, err := k.findStream(0)
	d.ordinal = s.id.Device
	return d, err
}

func (d *device) open() (err error) {
	d.Engine, err = d.driver.OpenEngine(d.ordinal)
	return err
}

var errSetUpInterrupted = errors.New("the call or the Comm has ended")

// openWithKernels loads the kernels on a goroutine, since CUDA first waits for all streams.
// If ctx ends before that, the goroutine closes the engine, and d must not be used.
func (d *device) openWithKernels(ctx context.Context) error {
	loaded := make(chan error)
	go func() {
		err := d.open()
		if err == nil {
			err = d.LoadKernels()
		}
		select {
		case loaded <- err:
			if err == nil {
				return
			}
		case <-ctx.Done():
		}
		if d.Engine != nil {
			_ = d.Close() // the caller has its error already
		}
	}()
	select {
	case err := <-loaded:
		return err
	case <-ctx.Done():
		return errSetUpInterrupted
	}
}

func (d *device) locate(b ucm.Buffer) (int, error) {
	return (&accel.Locator{Driver: d.driver}).Device(b.Pointer(), b.Type().String())
}

// lazy is something of a Comm's that the first call to need it opens.
type lazy[T any] struct {
	atomic.Pointer[T]
	once    sync.Once
	opening chan struct{} // a lock: it is full while a call opens
}

// get tries again after a failure. It waits for another call's try only until ctx ends.
func (l *lazy[T]) get(ctx context.Context, open func() (*T, error)) (*T, error) {
	if opened := l.Load(); opened != nil {
		return opened, nil
	}
	l.once.Do(func() { l.opening = make(chan struct{}, 1) })
	select {
	case l.opening <- struct{}{}:
		defer func() { <-l.opening }()
	case <-ctx.Done():
		return nil, errSetUpInterrupted
	}
	if opened := l.Load(); opened != nil {
		return opened, nil
	}
	opened, err := open()
	l.Store(opened)
	return opened, err
}

// faultPatience is how long a wait may take before the driver is asked, now and then,
// whether the GPU has faulted. Nothing else would tell.
const faultPatience = time.Second

// faulted does not wait for the driver, which may be behind the very stream that a
// failure would let go.
func (d *device) faulted(waitingSince time.Time) error {
	if time.Since(waitingSince) < faultPatience {
		return nil
	}
	if now := time.Since(epoch); now-time.Duration(d.probedAt.Load()) > faultPatience/4 && d.probing.TryLock() {
		d.probedAt.Store(int64(now))
		go func() {
			defer d.probing.Unlock()
			if err := d.Fault(); err != nil {
				d.fault.Store(&err)
			}
		}()
	}
	if err := d.fault.Load(); err != nil {
		return fmt.Errorf("the GPU has failed: %w", *err)
	}
	return nil
}

// busyAfter is how long a failed call waits for the GPU to leave its buffers.
const busyAfter = time.Second

// awaitRelease runs wait, and returns a BusyError if that outlasts the patience.
func (d *device) awaitRelease(patience time.Duration, wait func()) error {
	released := make(chan struct{})
	d.watchers.Go(func() {
		wait()
		close(released)
	})
	select {
	case <-released:
		return nil
	case <-time.After(patience):
		return &ucp.BusyError{Released: released}
	}
}

// closeLinger bounds close, which waits for all that the application has queued.
const closeLinger = time.Second

// close calls free when nothing uses the host memory, which may be after it has returned.
func (d *device) close(free func() error) error {
	closed := make(chan error, 1)
	go func() {
		d.probing.Lock()
		err := d.Close()
		close(d.drained)
		d.watchers.Wait()
		closed <- errors.Join(err, free())
	}()
	select {
	case err := <-closed:
		return err
	case <-time.After(closeLinger):
		return nil
	}
}
