package shm

import (
	"context"
	"errors"
	"fmt"

	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
)

// Mapping is one buffer of each rank on this host, mapped by all of those ranks.
type Mapping struct {
	Memory [][]byte // by member, including this rank's own buffer
	// Allocation is set if Close must free this rank's buffer.
	Allocation *ucm.Allocation

	region  *ucp.Region
	remotes []*ucp.Remote
}

// Expose lets peers map this rank's buffer, and returns the key that they need.
func (m *Mapping) Expose(worker *ucp.Worker, own ucm.Buffer) (encodedKey string, err error) {
	m.region, err = worker.Expose(own, ucp.Read|ucp.Write|ucp.Map)
	if err != nil {
		return "", err
	}
	return m.region.Key().Encode(), nil
}

// Attach maps a peer's buffer of n bytes, and appends it to Memory.
func (m *Mapping) Attach(ctx context.Context, e *ucp.Endpoint, encodedKey string, n int) error {
	key, err := ucp.ParseKey(encodedKey)
	if err != nil {
		return fmt.Errorf("%s has no memory to share", e.Peer())
	}
	remote, err := e.Attach(ctx, key)
	if err != nil {
		return err
	}
	m.remotes = append(m.remotes, remote)
	mapped, err := remote.Map()
	if err == nil && len(mapped.Bytes()) != n {
		err = fmt.Errorf("%s shares %d bytes, not %d", e.Peer(), len(mapped.Bytes()), n)
	}
	m.Memory = append(m.Memory, mapped.Bytes())
	return err
}

// Close accepts a nil receiver.
func (m *Mapping) Close() error {
	if m == nil {
		return nil
	}
	var errs []error
	for _, remote := range m.remotes {
		errs = append(errs, remote.Close())
	}
	if m.region != nil {
		_ = m.region.Close() // peers use only their mappings, so none can be in the middle of an access
	}
	if m.Allocation != nil {
		errs = append(errs, m.Allocation.Free())
	}
	return errors.Join(errs...)
}
