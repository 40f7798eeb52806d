package ucttest

import (
	"math/rand/v2"
	"slices"

	"github.com/weft/weft/uct"
)

// boundaries returns the sizes at which formats and alignments tend to change.
func boundaries(least, most int) []int {
	sizes := []int{most - 1, most}
	for n := range 130 {
		sizes = append(sizes, n)
	}
	for n := 256; n <= min(most, 1<<20); n *= 2 {
		sizes = append(sizes, n-1, n, n+1)
	}
	return slices.DeleteFunc(sizes, func(n int) bool { return n < least || n > most })
}

func checkSizes(p *pair, k kind) {
	for _, f := range p.flows() {
		for _, n := range boundaries(f.limits(k)) {
			f.send(k, n)
			f.deliver()
		}
	}
}

// sendMixed sends count messages of random kinds and sizes on each flow, and
// flushes and polls at random moments.
func sendMixed(count int, flows ...*flow) {
	random := rand.New(rand.NewPCG(1, uint64(count))) // seeded, so that a failure repeats
	for range count {
		for _, f := range flows {
			k := f.kinds()[random.IntN(len(f.kinds()))]
			least, _ := f.limits(k)
			f.send(k, max(least, random.IntN(f.fillSize(k)+1)>>random.IntN(12)))
			switch random.IntN(16) {
			case 0:
				f.flush()
			case 1, 2, 3:
				_, err := f.poll()
				must(f.t, "Poll", err)
			}
		}
	}
}

// checkOrder sends enough messages to wrap any ring, at many different offsets.
func checkOrder(p *pair) {
	flows := p.flows()
	sendMixed(5000, flows...)
	for _, f := range flows {
		f.deliver()
	}
}

func checkBackPressure(p *pair) {
	flows := p.flows()
	f := flows[0]
	for _, k := range f.kinds() {
		for range 2 {
			f.fill(k)
			for _, back := range flows[1:] { // a full direction must not block the other
				back.send(short, 0)
				back.deliver()
			}
			f.send(k, f.fillSize(k))
			f.deliver()
		}
	}
}

func checkAbandonedReserve(p *pair) {
	f := p.flow(p.a, p.b)
	otherCalls := []func(){
		func() { f.send(short, 0) },
		func() { f.send(copied, 100) },
		func() { f.flush() },
		func() { f.from.Arm() },
	}
	// If abandoned reservations leaked, the room would run out long before this loop ends.
	for i := range 2000 {
		n := 1 + i*997%f.fillSize(copied)
		eventually(p.t, "room on an idle connection", func() bool {
			if room := f.from.Reserve(n); room != nil {
				copy(room, noise(i, n))
				return true
			}
			f.deliver()
			return false
		})
		otherCalls[i%len(otherCalls)]()
		if i%7 == 0 {
			f.deliver()
		}
	}
	f.deliver()
}

// checkSendFromReceive sends several replies from within each Receive. If the transport released a
// payload's room before Receive returned, a reply would overwrite the payload.
func checkSendFromReceive(p *pair) {
	flows := p.flows()
	f, back := flows[0], flows[len(flows)-1]
	replies := 3000
	f.onReceive = func() {
		for _, k := range back.kinds() {
			if replies > 0 && back.trySend(k, min(back.fillSize(k), 1+replies*37%8192)) {
				replies--
			}
		}
		back.flush()
	}
	eventually(p.t, "replies to be accepted inside Receive", func() bool {
		f.send(copied, uct.MinCopy)
		f.send(short, f.fillSize(short))
		f.deliver()
		back.deliver()
		return replies == 0
	})
}

func checkTrim(p *pair) {
	if _, ok := p.a.conn.(uct.Trimmer); !ok {
		p.t.Skip("the Conn is not a Trimmer")
	}
	trim := func() bool {
		trimmedA := connAs[trimmer](p.t, p.a.conn).Trim()
		return connAs[trimmer](p.t, p.b.conn).Trim() && trimmedA
	}
	flows := p.flows()
	for round := range 4 {
		sendMixed(50+round, flows...)
		trim() // with messages queued
		for _, f := range flows {
			f.send(copied, f.fillSize(copied))
			f.flush()
		}
		trim() // with messages under way
		eventually(p.t, "an idle connection to trim", func() bool {
			for _, f := range flows {
				f.deliver()
				f.to.Arm() // as an idle worker does
			}
			return trim()
		})
	}
}

type trimmer interface {
	uct.Conn
	uct.Trimmer
}

func checkDeclinedPlace(p *pair) {
	f := p.flow(p.a, p.b)
	_, most := f.limits(zeroCopy)
	asked := 0
	for _, every := range []int{1, 2, 3} { // a receiver may accept some pieces of a message and decline others
		f.declines = func() bool { asked++; return asked%every == 0 }
		for _, n := range []int{1, f.fillSize(zeroCopy), most} {
			f.send(zeroCopy, n)
			f.send(short, 0)
		}
		f.deliver()
	}
}

func checkDetach(p *pair) {
	f := p.flow(p.a, p.b)
	_, most := f.limits(zeroCopy)
	for _, start := range []func(){
		func() {},
		func() { f.send(zeroCopy, f.fillSize(zeroCopy)) },
		func() { f.send(zeroCopy, most); f.flush() },
		func() { f.send(zeroCopy, most); f.flush(); _, _ = f.poll(); f.flush() }, // deliver reports any error of poll
		func() { f.fill(zeroCopy) },
	} {
		start()
		connAs[uct.ZeroCopier](p.t, f.from).Detach()
		f.overwriteBorrowed()
		f.send(short, 0)
		f.deliver()
	}
}
