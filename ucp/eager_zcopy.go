package ucp

import (
	"errors"
	"fmt"

	"github.com/weft/weft/ucs/memtype"
	"github.com/weft/weft/uct"
)

// eagerZeroCopy has the transport send from the sender's buffer, and receive into the
// receiver's buffer if the receive is posted. The only copies are the transport's own.
//
//	sender          receiver
//	EagerFirst  ->            the size, and an active message's header
//	Data        ->            one for each fragment, in order
//	Abort       ->            in place of the rest, if the send is cancelled
type eagerZeroCopy struct{}

func (eagerZeroCopy) name() string { return "eager_zcopy" }

func (eagerZeroCopy) estimate(p *path, t transfer) ([]plan, error) {
	c, err := p.zcopyFragments(t)
	if err != nil {
		return nil, err
	}
	return p.eagerFragments(t, c)
}

func (eagerZeroCopy) start(r *request) bool { return r.startEagerFirst() }

// zcopyFragments returns the cost of Data frames that are sent from the sender's buffer.
func (p *path) zcopyFragments(t transfer) (cost, error) {
	attrs := p.messageLane.attrs
	switch {
	case !attrs.Abilities.Has(uct.ZeroCopy):
		return cost{}, fmt.Errorf("%s cannot send without copying", p.messageLane.name)
	case t.send.Type != memtype.Host:
		return cost{}, errors.New("it sends from host memory only")
	}
	c := costOf(attrs.Message)
	c.fixed += float64(attrs.Message.Overhead) + minFragment*c.perByte
	return c.plus(p.staging(t, attrs.MaxCopy)), nil
}
