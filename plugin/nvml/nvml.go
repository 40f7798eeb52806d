// Package nvml adds to the topology what only NVIDIA's driver knows: each GPU's
// name, UUID, memory, NVLinks and peers. Import it for its effect:
//
//	import _ "github.com/weft/weft/plugin/nvml"
//
// It needs cgo but no SDK: the library is opened at discovery, from
// WEFT_NVML_LIBRARY. Without it the topology has what sysfs shows, and a note of why.
//
// Leave it out of a -buildmode=c-shared library. It binds NVML's symbols at their
// first call, so such a library could not be opened with RTLD_NOW.
package nvml

import (
	"cmp"
	"errors"
	"slices"

	"github.com/weft/weft/internal/driver/nvml"
	"github.com/weft/weft/ucs/topo"
)

func init() { topo.Register(addGPUs) }

func addGPUs(_ string, t *topo.Topology) error {
	gpus, err := nvml.GPUs()
	for _, seen := range gpus {
		if seen.Err != nil {
			err = errors.Join(err, seen.Err)
			continue
		}
		g := t.GPU(seen.PCI)
		if g == nil {
			g = &topo.GPU{Vendor: topo.NVIDIA, Slot: topo.Slot{PCI: seen.PCI}}
			t.GPUs = append(t.GPUs, g)
		}
		g.Name = seen.Name
		g.UUID = seen.UUID
		g.Memory = seen.Memory
		g.BAR = cmp.Or(seen.BAR1, g.BAR)
		g.Links = linksByPeer(seen.Links)
		g.NoPeers = seen.NoPeers
	}
	return err
}

func linksByPeer(links []nvml.Link) (joined []topo.Link) {
	for _, link := range links {
		if !link.Active {
			continue
		}
		peer := [...]string{nvml.ToGPU: link.PCI, nvml.ToSwitch: topo.PeerSwitch, nvml.ToHost: topo.PeerHost}[link.To]
		i := slices.IndexFunc(joined, func(l topo.Link) bool { return l.Peer == peer })
		if i < 0 {
			i = len(joined)
			joined = append(joined, topo.Link{Peer: peer})
		}
		joined[i].Count++
		joined[i].Bandwidth += link.Bandwidth
	}
	return joined
}
