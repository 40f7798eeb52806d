package gpuipc

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"

	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/internal/pool/freelist"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/uct"
)

type conn struct {
	iface    *iface
	peerSees []bool // by device
	// imports is nil for a peer in this process. That one cannot open our handles,
	// and needs none: the addresses in a key are its own.
	imports *imports
	notices *notices // nil, as are the next two, if the link passed no socket
	exports *exports
	grants  *grants // nil unless the driver is an accel.FileSharer

	mapped int         // remotes that hold a mapping, or are importing one
	closed atomic.Bool // imports in the background read it too

	spareRegistrations freelist.List[registration]
	spareRemotes       freelist.List[remote]
}

// listen starts the exchange of notices with a peer in another process.
func (c *conn) listen(socket *os.File) (err error) {
	i := c.iface
	if files, ok := i.driver.(accel.FileSharer); ok {
		c.grants = &grants{
			files: files, imports: shareImports(exporter{conn: c}, maxFileMappings, i.logger),
			mirrors: mirrors{files: files, open: map[mirrorKey]*mirror{}},
			chunks:  map[uintptr]*chunk{}, pools: map[uint64]*pool{},
		}
	}
	c.notices, err = openNotices(socket, c.take)
	if err == nil {
		c.exports = newExports(i.driver, c.notices)
	}
	return err
}

func (c *conn) take(n notice) {
	switch {
	case n.event == freedHandle:
		c.imports.forget(n.id)
	case c.grants != nil:
		c.grants.take(n)
	case n.file != nil:
		_ = n.file.Close() // nothing was written
	}
}

// A registration holds nothing, as the collector does not free device memory.
type registration struct {
	key
	conn *conn
}

func (r *registration) Close() error {
	if c := r.conn; c != nil {
		r.conn = nil
		c.spareRegistrations.Put(r)
	}
	return nil
}

// Register refills a spare registration. Most often that already has the handle.
func (c *conn) Register(b ucm.Buffer) (uct.Registration, error) {
	r := c.spareRegistrations.Get()
	if err := c.describe(&r.key, b); err != nil {
		return nil, fmt.Errorf("%w: the buffer cannot be exported: %w", uct.ErrUnsupported, err)
	}
	r.conn = c
	return r, nil
}

func (c *conn) describe(k *key, b ucm.Buffer) error {
	i := c.iface
	if b.Type() != i.spec.Device || !b.Contiguous() {
		return fmt.Errorf("it is %s memory", b.Class())
	}
	a, err := i.driver.Query(b.Pointer())
	off := int(b.Pointer() - a.Base)
	switch {
	case err != nil:
		return err
	case a.Kind != accel.DeviceMemory:
		return fmt.Errorf("it is not %s memory", b.Type())
	case uct.CheckRange(off, b.Len(), a.Size) != nil:
		return errors.New("it runs past the end of its allocation")
	case !c.peerSees[a.Device]:
		return fmt.Errorf("the peer does not see device %d", a.Device)
	case k.kind == byHandle && k.identity == identify(a):
		k.off, k.n = off, b.Len()
		return nil
	}
	*k = key{identity: identify(a), off: off, n: b.Len(), device: i.driver.Devices()[a.Device].UUID}
	switch {
	case c.imports == nil:
	case a.Exportable:
		k.handle, err = i.export(a)
		if err == nil && c.exports != nil {
			c.exports.watch(k.identity)
		}
	case c.grants != nil:
		err = c.exports.share(k, a, b.Pointer())
	default:
		err = errors.New("it is from a pool, a virtual memory mapping or another process")
	}
	return err
}

func (c *conn) Attach(packed []byte) (uct.Remote, error) {
	r := c.spareRemotes.Get()
	if err := r.key.unpack(packed); err != nil {
		return nil, err
	}
	if r.key.kind != byHandle && c.grants == nil {
		return nil, errors.New("the key is malformed: this connection passes no descriptors")
	}
	r.device = c.iface.ordinal(r.key.device)
	if r.device < 0 {
		return nil, fmt.Errorf("%w: this process does not see GPU %x", uct.ErrUnsupported, r.key.device)
	}
	r.conn = c
	return r, nil
}

func (c *conn) caches() []*imports {
	switch {
	case c.grants != nil:
		return []*imports{c.imports, c.grants.imports}
	case c.imports != nil:
		return []*imports{c.imports}
	}
	return nil
}

// Trim drops idle mappings. That covers a peer that is stopped before it can tell of a free.
func (c *conn) Trim() bool {
	for _, cache := range c.caches() {
		cache.dropIdle()
	}
	return c.mapped == 0
}

func (c *conn) Close() (err error) {
	c.closed.Store(true)
	if c.notices != nil {
		c.exports.close()
		err = c.notices.close()
	}
	if c.grants != nil {
		c.grants.close()
	}
	for _, done := range c.letGo() {
		c.iface.awaitOnClose(done)
	}
	return err
}

// letGo drops what a closed conn no longer uses. Each channel closes when some of it is gone.
func (c *conn) letGo() (gone []<-chan struct{}) {
	for _, cache := range c.caches() {
		gone = append(gone, cache.dropIdle())
		if c.mapped == 0 {
			cache.leave()
		}
	}
	return gone
}
