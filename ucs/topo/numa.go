package topo

import (
	"cmp"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/weft/weft/ucs/topo/internal/attr"
)

func (t *Topology) readNodes(sysfs string) {
	system := filepath.Join(sysfs, "devices/system")
	for _, name := range attr.List(system, "node") {
		id, err := strconv.Atoi(strings.TrimPrefix(name, "node"))
		if err != nil {
			continue
		}
		t.Nodes = append(t.Nodes, &Node{ID: id, CPUs: attr.Text(system, "node", name, "cpulist")})
	}
	if len(t.Nodes) == 0 { // a kernel without NUMA, or a container that hides it
		t.Nodes = []*Node{{CPUs: attr.Text(system, "cpu/online")}}
	}
	slices.SortFunc(t.Nodes, func(a, b *Node) int { return cmp.Compare(a.ID, b.ID) })

	// Firmware may give packages any numbers, so sockets are renumbered from 0. A node whose
	// package is hidden counts as a socket of its own.
	var packages []string
	for _, n := range t.Nodes {
		firstCPU := n.CPUs[:len(n.CPUs)-len(strings.TrimLeft(n.CPUs, "0123456789"))]
		id := cmp.Or(attr.Text(system, "cpu", "cpu"+firstCPU, "topology/physical_package_id"), n.String())
		if !slices.Contains(packages, id) {
			packages = append(packages, id)
		}
		n.Socket = slices.Index(packages, id)
	}
}
