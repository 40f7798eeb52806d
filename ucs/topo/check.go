package topo

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
)

// These limits are far above any real machine. They keep sums finite and loops short.
const (
	maxEntries = 1024
	maxDepth   = 16
	maxValue   = 1e15
)

func (t *Topology) checkEntries() error {
	return cmp.Or(checkList("nodes", t.Nodes), checkList("bridges", t.Bridges), checkList("gpus", t.GPUs), checkList("nics", t.NICs))
}

func checkList[T any](name string, list []*T) error {
	if len(list) > maxEntries {
		return fmt.Errorf("%s has %d entries, and the limit is %d", name, len(list), maxEntries)
	}
	if i := slices.Index(list, nil); i >= 0 {
		return fmt.Errorf("%s[%d] is null", name, i)
	}
	return nil
}

// check normalizes names, and then validates numbers and references.
func (t *Topology) check() error {
	t.normalize()
	return cmp.Or(checkEach("nodes", t.Nodes, t.checkNode), checkEach("bridges", t.Bridges, t.checkBridge),
		checkEach("gpus", t.GPUs, t.checkGPU), checkEach("nics", t.NICs, t.checkNIC))
}

func checkEach[T any](name string, list []T, check func(T) error) error {
	for i, entry := range list {
		if err := check(entry); err != nil {
			return fmt.Errorf("%s[%d]: %w", name, i, err)
		}
	}
	return nil
}

func (t *Topology) normalize() {
	normalize := func(names ...*string) {
		for _, name := range names {
			*name = strings.ToLower(strings.TrimSpace(*name))
			if address, ok := parseAddress(*name); ok {
				*name = address
			}
		}
	}
	for _, b := range t.Bridges {
		normalize(&b.ID, &b.Parent)
	}
	for _, g := range t.GPUs {
		normalize(&g.PCI, &g.Parent, (*string)(&g.Vendor))
		for i := range g.Links {
			normalize(&g.Links[i].Peer)
		}
		for i := range g.NoPeers {
			normalize(&g.NoPeers[i])
		}
	}
	for _, n := range t.NICs {
		n.Name = strings.TrimSpace(n.Name)
		normalize(&n.PCI, &n.Parent)
		for i, port := range n.Ports {
			for _, layer := range []string{"InfiniBand", "Ethernet"} {
				if strings.EqualFold(strings.TrimSpace(port.LinkLayer), layer) {
					n.Ports[i].LinkLayer = layer
				}
			}
		}
	}
}

func (t *Topology) checkNode(n *Node) error {
	if t.Node(n.ID) != n {
		return fmt.Errorf("id %d is used twice", n.ID)
	}
	return cmp.Or(checkRange("id", n.ID), checkRange("socket", n.Socket))
}

func (t *Topology) checkBridge(b *Bridge) error {
	switch {
	case b.ID == "":
		return errors.New(`it has no "id"`)
	case t.bridge(b.ID) != b:
		return fmt.Errorf("id %q is used twice", b.ID)
	}
	above := b
	for range maxDepth {
		above = t.bridge(above.Parent)
		if above == nil || above.Parent == "" {
			return t.checkUplink(b.Uplink)
		}
	}
	return fmt.Errorf("the parents of %q form a loop, or reach no root complex in %d steps", b.ID, maxDepth)
}

func (t *Topology) checkUplink(u Uplink) error {
	if u.Parent != "" && t.bridge(u.Parent) == nil {
		return fmt.Errorf("parent %q is not the id of a bridge", u.Parent)
	}
	return cmp.Or(checkRange("pcie_gts", u.Speed), checkRange("pcie_width", u.Width))
}

func (t *Topology) checkSlot(s Slot) error {
	if _, ok := parseAddress(s.PCI); !ok && s.PCI != "" {
		return fmt.Errorf("pci %q is not an address such as 0000:3b:00.0", s.PCI)
	}
	if s.NUMA != -1 && t.Node(s.NUMA) == nil {
		return fmt.Errorf("numa %d is not the id of a node, nor -1 for unknown", s.NUMA)
	}
	return t.checkUplink(s.Uplink)
}

func (t *Topology) checkGPU(g *GPU) error {
	switch err := t.checkSlot(g.Slot); {
	case err != nil:
		return err
	case g.PCI == "":
		return errors.New(`it has no "pci"`)
	case t.GPU(g.PCI) != g:
		return fmt.Errorf("pci %q is used twice", g.PCI)
	case g.UUID != "" && t.GPU(g.UUID) != g:
		return fmt.Errorf("uuid %q is used twice", g.UUID)
	case g.Vendor != NVIDIA && g.Vendor != AMD:
		return fmt.Errorf("vendor %q is neither %q nor %q", g.Vendor, NVIDIA, AMD)
	}
	checkPeer := func(address string) error {
		if peer := t.GPU(address); peer == nil || peer == g || peer.PCI != address {
			return fmt.Errorf("%q is not the pci of another GPU", address)
		}
		return nil
	}
	linked := map[string]bool{}
	checkLink := func(l Link) error {
		if linked[l.Peer] {
			return fmt.Errorf("peer %q is listed twice: give one entry, with a count", l.Peer)
		}
		linked[l.Peer] = true
		if l.Peer != PeerSwitch && l.Peer != PeerHost {
			if err := checkPeer(l.Peer); err != nil {
				return fmt.Errorf("peer %w, nor %q or %q", err, PeerSwitch, PeerHost)
			}
		}
		if l.Count < 1 || l.Bandwidth < 1e6 {
			return errors.New(`it needs a "count", and a "bandwidth" in bytes a second, such as 25e9`)
		}
		return checkRange("bandwidth", l.Bandwidth)
	}
	return cmp.Or(checkRange("memory", g.Memory), checkRange("bar", g.BAR),
		checkEach("links", g.Links, checkLink), checkEach("no_peers", g.NoPeers, checkPeer))
}

func (t *Topology) checkNIC(n *NIC) error {
	switch {
	case n.Name == "":
		return errors.New(`it has no "name"`)
	case t.NIC(n.Name) != n:
		return fmt.Errorf("name %q is used twice", n.Name)
	}
	return cmp.Or(t.checkSlot(n.Slot), checkEach("ports", n.Ports, func(p Port) error {
		return cmp.Or(checkRange("number", p.Number), checkRange("gbps", p.Gbps))
	}))
}

func checkRange[T int | int64 | float64](name string, value T) error {
	if math.Signbit(float64(value)) || float64(value) > maxValue {
		return fmt.Errorf("%s %v is out of range", name, value)
	}
	return nil
}
