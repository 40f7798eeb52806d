package ucp

import (
	"errors"
	"fmt"

	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
	"github.com/weft/weft/uct"
)

// registrations is the lanes on which one buffer of ours is open to the peer.
type registrations []registration

type registration struct {
	uct.Registration
	lane *lane
}

// add opens b on l. A failure is logged, as it means a slower protocol.
func (rs *registrations) add(e *Endpoint, l *lane, b ucm.Buffer, rights Access) bool {
	r, err := l.register(b, rights)
	if err != nil {
		e.laneFailed(l, err)
		return false
	}
	*rs = append(*rs, registration{r, l})
	return true
}

func (l *lane) register(b ucm.Buffer, rights Access) (uct.Registration, error) {
	if !l.guarded() {
		return l.domain.Register(b)
	}
	condition, ok := l.conn.(uct.Guard)
	if !ok {
		return nil, fmt.Errorf("%w: its connection is no uct.Guard", uct.ErrUnreachable)
	}
	var abilities uct.Ability
	for i, ability := range [...]uct.Ability{uct.Get, uct.Put, uct.Atomics} {
		if rights&(Read<<i) != 0 {
			abilities |= ability
		}
	}
	return condition.RegisterFor(b, abilities)
}

// appendKeys writes each lane's index and key.
func (rs registrations) appendKeys(w wire.Writer) wire.Writer {
	for _, r := range rs {
		w = w.Byte(r.lane.index).Byte(0)
		start := len(w)
		w = r.AppendKey(w)
		w[start-1] = uint8(len(w) - start)
	}
	return w
}

func (rs *registrations) close() (err error) {
	for _, r := range *rs {
		err = errors.Join(err, r.Close())
	}
	clear(*rs)
	*rs = (*rs)[:0]
	return err
}

// findKey returns l's key among those that appendKeys wrote, or nil.
func findKey(keys []byte, l *lane) []byte {
	for in := wire.NewReader(keys); in.More(); {
		if index, key := in.Byte(), in.Bytes(); index == l.index && in.Err() == nil {
			return key
		}
	}
	return nil
}

func appendClass(w wire.Writer, c ucm.Class) wire.Writer {
	return w.Byte(uint8(c.Type)).Bool(c.Shared).Bool(c.Scattered)
}

// readClass reports whether the class is one that a buffer can have.
func readClass(in *wire.Reader) (ucm.Class, bool) {
	c := ucm.Class{Type: memtype.Type(in.Byte()), Shared: in.Bool(), Scattered: in.Bool()}
	return c, c.Type.Valid() && (!c.Shared || c.Type == memtype.Host && !c.Scattered)
}

// remoteMapping is a buffer of the peer's, reached through one lane.
type remoteMapping struct {
	lane   *lane
	remote uct.Remote
	mapped ucm.Buffer // empty until mapIn
}

// open attaches at least length bytes.
func (w *remoteMapping) open(l *lane, key []byte, length int) error {
	w.lane = l
	remote, err := l.domain.Attach(key)
	if err != nil {
		return err
	}
	w.remote = remote
	if remote.Len() < length {
		return uct.ErrRange
	}
	return nil
}

// mapLocally maps the buffer for copies by the GPU with this ordinal, or with -1 by any.
func (w *remoteMapping) mapLocally(gpu int) (err error) {
	switch mapper, ok := w.remote.(uct.GPUMapper); {
	case w.mapped.Len() > 0:
	case ok && gpu >= 0:
		w.mapped, err = mapper.MapFor(gpu)
	default:
		w.mapped, err = w.remote.Map()
	}
	return err
}

// close is called after every copy through the window has ended.
func (w *remoteMapping) close() (err error) {
	if w.remote != nil {
		err = w.remote.Close()
	}
	w.remote, w.mapped = nil, ucm.Buffer{}
	return err
}

// logRelease reports a failure that no call is left to return.
func (e *Endpoint) logRelease(err error) {
	if err != nil {
		e.w.log.Warn("weft: releasing a resource failed", "peer", e.peer.String(), "cause", err)
	}
}
