//go:build cgo

package rdma

import (
	"errors"
	"fmt"
	"sync"

	"github.com/weft/weft/internal/driver/verbs"
)

// device is one worker's use of a NIC.
type device struct {
	*verbs.Device
	software bool       // the device is Soft-RoCE
	dmaBuf   bool       // it can register a DMA-buf
	local    *registrar // registers memory that only this side's work requests use

	mu       sync.Mutex // guards receives, because Connect runs concurrently with other calls
	receives *pool      // nil while no rail uses the device
}

// isSoftware recognizes Soft-RoCE, whose vendor was 0 before Linux 5.7.
func isSoftware(l verbs.Limits) bool { return l.Vendor == 0xffffff || l.Vendor == 0 }

// minDepth is the shortest queue that the transport works with.
const minDepth = 64

func (i *iface) openDevice(library verbs.Library, name string) (*device, error) {
	opened, err := library.Open(name)
	if err != nil {
		return nil, err
	}
	d := &device{Device: opened, software: isSoftware(opened.Limits)}
	if d.SendDepth < minDepth || d.SRQDepth < minDepth || d.ReadsIssued < 1 || d.ReadsServed < 1 {
		err = fmt.Errorf("it lacks shared receive queues, RDMA reads, or queues of %d requests", minDepth)
	} else {
		d.local, err = i.newRegistrar(d, verbs.LocalWrite)
	}
	if err != nil {
		return nil, errors.Join(err, opened.Close())
	}
	d.dmaBuf = d.local.domain.SupportsDMABuf()
	return d, nil
}

func (d *device) close() error { return errors.Join(d.local.close(), d.Close()) }

// joinPool makes room in the shared receive queue for one more rail.
func (d *device) joinPool() (_ *pool, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.receives == nil {
		if d.receives, err = newPool(d); err != nil {
			return nil, err
		}
	}
	if err := d.receives.addUser(); err != nil {
		return nil, errors.Join(err, d.dropUnusedPool())
	}
	return d.receives, nil
}

func (d *device) leavePool() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.receives.users.Add(-1)
	return d.dropUnusedPool()
}

func (d *device) dropUnusedPool() error {
	p := d.receives
	if p.users.Load() > 0 {
		return nil
	}
	d.receives = nil
	return p.close()
}
