package perftest

import (
	"cmp"
	"errors"
	"fmt"
	"math"
)

// serve runs the requests of one client, until the client has no more sizes.
func serve(sess *session) error {
	var wrong error
	for {
		next, err := receive[request](sess)
		if err != nil || next.Spec == nil {
			return cmp.Or(err, wrong)
		}
		g, err := newSideGroup(sess, *next.Spec)
		if err != nil {
			return errors.Join(err, send(sess, reply{Error: err.Error()}))
		}
		if err := send(sess, reply{}); err != nil {
			return err
		}
		if err := g.serveRounds(); err != nil {
			return err
		}
		wrong = cmp.Or(wrong, g.dataErrors().err(g.spec.Size))
	}
}

// maxIterations leaves room to add a window without overflow.
const maxIterations = math.MaxInt / 4

func (g *sideGroup) serveRounds() error {
	for {
		next, err := receive[request](g.session)
		switch {
		case err != nil:
			return err
		case next.Iterations == 0:
			return g.release()
		case next.Iterations < 0 || next.Iterations > maxIterations:
			return fmt.Errorf("the client asked for %d iterations", next.Iterations)
		}
		if err := g.serveRound(next.Iterations); err != nil {
			return err
		}
	}
}

func (g *sideGroup) serveRound(n int) error {
	before := heapAllocations()
	if err := g.sendMarker(); err != nil {
		return err
	}
	if err := g.run(n); err != nil {
		return err
	}
	if err := g.sendMarker(); err != nil {
		return err
	}
	return send(g.session, reply{DataErrors: g.dataErrors(), Allocations: heapAllocations() - before})
}
