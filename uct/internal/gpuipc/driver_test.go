package gpuipc

import (
	"errors"
	"log/slog"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/ucs/memtype"
	"github.com/weft/weft/uct"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// fakeDriver counts calls and can block unimports, which a real driver cannot. Every address lies in
// an allocation of one page, whose id is its page number.
type fakeDriver struct {
	accel.Driver
	busy chan struct{} // if set, Unimport waits until it is closed

	mu               sync.Mutex
	exports, imports int
	open             map[uintptr]bool
	limit            int // of open mappings, if not 0
}

const page = 4096

var (
	ourGPU    = uuid{1}
	otherPeer = processID{2}
)

func (*fakeDriver) Devices() []accel.Device { return []accel.Device{{UUID: ourGPU}} }

func (*fakeDriver) Query(addr uintptr) (accel.Allocation, error) {
	return accel.Allocation{Kind: accel.DeviceMemory, Base: addr &^ (page - 1), Size: page, ID: uint64(addr / page), Exportable: true}, nil
}

func (d *fakeDriver) Export(accel.Allocation) (accel.Handle, error) {
	d.exports++
	return accel.Handle{}, nil
}

func (d *fakeDriver) Import(int, accel.Handle) (uintptr, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.limit > 0 && len(d.open) >= d.limit {
		return 0, errors.New("too many mappings")
	}
	d.imports++
	d.open[uintptr(d.imports*page)] = true
	return uintptr(d.imports * page), nil
}

func (d *fakeDriver) Unimport(_ int, base uintptr) error {
	if d.busy != nil {
		<-d.busy
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.open[base] {
		panic("unimported twice")
	}
	delete(d.open, base)
	return nil
}

func (d *fakeDriver) expect(t *testing.T, imports, open int) {
	t.Helper()
	d.mu.Lock()
	defer d.mu.Unlock()
	assert.Equal(t, imports, d.imports, "imports so far")
	assert.Len(t, d.open, open, "open mappings")
}

func newDriver() *fakeDriver { return &fakeDriver{open: map[uintptr]bool{}} }

func (d *fakeDriver) newIface() *iface {
	return &iface{spec: Spec{Device: memtype.CUDA}, driver: d, logger: slog.New(slog.DiscardHandler), handles: map[uint64]accel.Handle{}}
}

type fakeLink struct {
	uct.Link
	sameUser bool
	offer    []byte
}

func (l fakeLink) Peer() uct.Peer                        { return uct.Peer{Distance: uct.SameHost, SameUser: l.sameUser} }
func (l fakeLink) Exchange(uct.Offer) (uct.Offer, error) { return uct.Offer{Data: l.offer}, nil }

func linkTo(peer processID, gpu uuid) fakeLink {
	return fakeLink{sameUser: true, offer: append(peer[:], gpu[:]...)}
}

// connect checks at the end of the test that closing leaves nothing mapped.
func (d *fakeDriver) connect(t *testing.T, peer processID) *conn {
	i := d.newIface()
	c, err := i.Connect(t.Context(), linkTo(peer, ourGPU))
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, errors.Join(c.Close(), i.Close()))
		assert.Empty(t, d.open)
	})
	return c.(*conn)
}

// keyOf names all of the peer's allocation id, which starts on the given page.
func keyOf(id, onPage int) *key {
	return &key{identity: identity{uint64(id), uintptr(onPage * page), page}, n: page, device: ourGPU}
}

func mapKey(c *conn, k *key) (uct.Remote, error) {
	r, err := c.Attach(k.AppendKey(nil))
	if err == nil {
		_, err = r.Map()
	}
	return r, err
}

func hold(t *testing.T, c *conn, k *key) uct.Remote {
	t.Helper()
	r, err := mapKey(c, k)
	assert.NoError(t, err)
	return r
}

func touch(t *testing.T, c *conn, k *key) {
	t.Helper()
	assert.NoError(t, hold(t, c, k).Close())
}
