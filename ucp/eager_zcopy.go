package ucp

import (
	"errors"
	"fmt"

	"github.com/weft/weft/ucs/memtype"
	"github.com/weft/weft/uct"
)

// eagerZeroCopy lends the sender's buffer to the transport, which puts it straight
// into the receiver's if that is posted. No copy but the transport's own.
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

// zcopyFragments is the price of data frames that borrow the sender's buffer.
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
