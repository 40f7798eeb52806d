package topo

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/weft/weft/ucs/topo"
)

// typicalSize is a transfer size that fits any BAR, so that only the wiring decides the path.
const typicalSize = 1 << 20

// Path prints the distance between two places, and whether GPU data moves directly between them.
func Path(out io.Writer, t *topo.Topology, nameA, nameB string) error {
	a, errA := lookUp(t, nameA)
	b, errB := lookUp(t, nameB)
	if err := cmp.Or(errA, errB); err != nil {
		return err
	}
	text := fmt.Sprintf("Distance: %s\n", t.Distance(a, b))
	if question, d, ok := decide(t, a, b); ok {
		answer := "yes"
		if !d.Direct {
			answer = "no"
		}
		text += fmt.Sprintf("%s: %s, since %s\n", question, answer, d.Reason)
		if !isNode(a) && !isNode(b) {
			text += fmt.Sprintf("Expected: %.4g GB/s\n", d.Bandwidth/1e9)
		}
	}
	_, err := io.WriteString(out, text)
	return err
}

func lookUp(t *topo.Topology, name string) (topo.Place, error) {
	var labels []string
	for _, p := range places(t) {
		labels = append(labels, p.label)
		if strings.EqualFold(p.label, name) {
			return p.Place, nil
		}
	}
	if g := t.GPU(name); g != nil {
		return g, nil
	}
	return nil, fmt.Errorf("the topology has no %q: it has %s", name, cmp.Or(strings.Join(labels, ", "), "nothing"))
}

// decide returns the kind of direct access that applies to the pair, and whether it is possible. ok
// is false unless a or b is a GPU.
func decide(t *topo.Topology, a, b topo.Place) (question string, d topo.Decision, ok bool) {
	if _, isGPU := a.(*topo.GPU); !isGPU {
		a, b = b, a
	}
	g, isGPU := a.(*topo.GPU)
	if !isGPU {
		return "", d, false
	}
	switch b := b.(type) {
	case *topo.GPU:
		return "Peer copy", t.PeerCopy(g, b), true
	case *topo.NIC:
		return "GPUDirect", t.GPUDirect(g, b, typicalSize), true
	}
	return "CPU access", t.CPUAccess(g, typicalSize), true
}
