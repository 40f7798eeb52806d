package selftest

import (
	"context"
	"slices"

	"github.com/weft/weft/ucs/memtype"
)

// testCollectives runs collectives among all ranks, through each backend that the job can use.
func (c *coordinator) testCollectives(ctx context.Context) {
	var list []*check
	add := func(name string, expected float64, k collective) {
		check := &check{Result: Result{Table: "Collectives", From: name, To: "all-reduce"}, collective: &k}
		check.expect(expected, byEstimate)
		list = append(list, check)
	}
	oneHost := len(c.hosts) == 1
	onHost := c.slowest(func(k *check) bool {
		if oneHost {
			return k.Table == "shm" && k.From == heap.String() && k.To == heap.String()
		}
		return k.Table == "TCP"
	})
	add("host", onHost, collective{GPUDriver: "none"})
	if _, usable := c.hosts[0].transport("shm"); usable && oneHost {
		add("host, windows", onHost, collective{GPUDriver: "none", Window: true, Algorithms: []string{"window"}})
	}
	overTCP := c.slowest(func(k *check) bool {
		return k.Table == "TCP" || k.Table == "tcp" && k.From == heap.String() && k.To == heap.String()
	})
	_, hasTCP := c.hosts[0].transport("tcp")
	if hasTCP {
		add("host, by TCP", overTCP, collective{GPUDriver: "none", Transports: "self,tcp"})
	}

	inventories := c.hosts[0].inventories
	if !slices.ContainsFunc(inventories, func(inv inventory) bool { return len(inv.GPUs) == 0 }) {
		add("GPU, staged", onHost, collective{OnGPU: true, GPUDriver: "none"})
		if !slices.ContainsFunc(inventories, func(inv inventory) bool { return inv.GPUs[inv.Home].Type != memtype.CUDA }) {
			betweenGPUs := c.slowest(func(k *check) bool { return k.Table == "GPUs" && k.From != hostLabel && k.To != hostLabel })
			kernels := collective{OnGPU: true, GPUDriver: "auto"}
			direct := c.hosts[0].gpusReachEachOther()
			if direct || !oneHost {
				kernels.Algorithms = []string{"peer", "gpu"}
			}
			if !direct || !oneHost {
				betweenGPUs = leastKnown(betweenGPUs, onHost)
			}
			add("GPU", betweenGPUs, kernels)
			kernels.Window = true
			add("GPU, windows", betweenGPUs, kernels)
			if hasTCP && oneHost { // without shared memory, the ranks use the backend for several hosts
				add("GPU, by TCP", overTCP, collective{OnGPU: true, GPUDriver: "auto", Transports: "self,tcp", Algorithms: []string{"gpu"}})
			}
		}
	}
	c.runAndClassify(ctx, [][]*check{list})
}

// slowest returns the least bandwidth that was measured in the matching checks, or 0.
func (c *coordinator) slowest(matches func(*check) bool) (least float64) {
	for _, k := range c.checks {
		if matches(k) {
			least = leastKnown(least, k.Measured*gigabyte)
		}
	}
	return least
}

// gpusReachEachOther reports whether the host has what the collectives' kernels need: a direct path
// between each two GPUs, cuda_ipc and shm.
func (h *host) gpusReachEachOther() bool {
	for _, from := range h.gpus {
		for _, to := range h.gpus {
			if from != to && !from.views[0].ToPeers[to.pci].Direct {
				return false
			}
		}
	}
	_, hasIPC := h.transport("cuda_ipc")
	_, hasSharedMemory := h.transport("shm")
	return hasIPC && hasSharedMemory
}
