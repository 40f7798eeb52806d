//go:build cgo

package nvml

import (
	"fmt"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// GPUs describes each GPU that the driver shows to this process. It does not fill in Health.
func GPUs() ([]GPU, error) {
	sessionMu.Lock()
	defer sessionMu.Unlock()
	l, err := begin()
	if err != nil {
		return nil, err
	}
	defer l.end()
	gpus, _, err := l.list()
	return gpus, err
}

// list also returns each GPU's handle, which is nil if it has an Err.
func (l library) list() ([]GPU, []nvml.Device, error) {
	count, status := l.DeviceGetCount()
	if status != nvml.SUCCESS {
		return nil, nil, failure("nvmlDeviceGetCount", status)
	}
	gpus, handles := make([]GPU, count), make([]nvml.Device, count)
	for i := range gpus {
		gpus[i], handles[i] = l.describe(i)
	}
	for i, d := range handles {
		for j, peer := range handles {
			if i != j && d != nil && peer != nil && lacksPeerAccess(d, peer) {
				gpus[i].NoPeers = append(gpus[i].NoPeers, gpus[j].PCI)
			}
		}
	}
	return gpus, handles, nil
}

func (l library) describe(index int) (GPU, nvml.Device) {
	g := GPU{Index: index}
	d, status := l.DeviceGetHandleByIndex(index)
	var pci nvml.PciInfo
	if status == nvml.SUCCESS {
		pci, status = d.GetPciInfo()
	}
	if status != nvml.SUCCESS {
		g.Err, g.Lost = failure(fmt.Sprintf("NVML's GPU %d", index), status), status == nvml.ERROR_GPU_IS_LOST
		return g, nil
	}
	// A call that fails leaves its result zero, as under MIG without rights to the whole GPU.
	g.PCI = address(pci)
	g.UUID, _ = d.GetUUID()
	g.Name, _ = d.GetName()
	memory, _ := d.GetMemoryInfo()
	bar, _ := d.GetBAR1MemoryInfo()
	g.Memory, g.BAR1 = int64(memory.Total), int64(bar.Bar1Total)
	g.Links = append(l.nvLinks(d), chipLinks(d)...)
	return g, d
}

func address(pci nvml.PciInfo) string {
	return fmt.Sprintf("%04x:%02x:%02x.0", pci.Domain, pci.Bus, pci.Device)
}

func lacksPeerAccess(d, peer nvml.Device) bool {
	answer, status := d.GetP2PStatus(peer, nvml.P2P_CAPS_INDEX_READ)
	return status == nvml.SUCCESS && answer != nvml.P2P_STATUS_OK && answer != nvml.P2P_STATUS_UNKNOWN
}

func (l library) nvLinks(d nvml.Device) (links []Link) {
	for i := range nvml.NVLINK_MAX_LINKS {
		state, status := d.GetNvLinkState(i)
		if status != nvml.SUCCESS {
			continue
		}
		link := Link{Active: state == nvml.FEATURE_ENABLED}
		if link.Active {
			link.To, link.PCI = l.remoteEnd(d, i)
			link.Bandwidth = linkBandwidth(d, i)
		}
		links = append(links, link)
	}
	return links
}

func (l library) remoteEnd(d nvml.Device, link int) (PeerKind, string) {
	if l.has("nvmlDeviceGetNvLinkRemoteDeviceType") {
		switch kind, status := d.GetNvLinkRemoteDeviceType(link); {
		case status == nvml.SUCCESS && kind == nvml.NVLINK_DEVICE_TYPE_SWITCH:
			return ToSwitch, ""
		case status == nvml.SUCCESS && kind == nvml.NVLINK_DEVICE_TYPE_IBMNPU:
			return ToHost, ""
		}
	}
	// A switch that is hidden from a virtual machine has no address, or one of all ones.
	pci, status := d.GetNvLinkRemotePciInfo(link)
	switched, _ := field(d, nvml.FI_DEV_NVSWITCH_CONNECTED_LINK_COUNT, 0)
	if status != nvml.SUCCESS || pci.Device > 0x1f || switched > 0 {
		return ToSwitch, ""
	}
	return ToGPU, address(pci)
}

func linkBandwidth(d nvml.Device, link int) float64 {
	for _, query := range [][2]int{{nvml.FI_DEV_NVLINK_GET_SPEED, link}, {nvml.FI_DEV_NVLINK_SPEED_MBPS_COMMON, 0}} {
		if megabytes, _ := field(d, query[0], query[1]); megabytes > 0 {
			return float64(megabytes) * 1e6
		}
	}
	return 25e9 // the link speed of data-centre GPUs from Volta to Hopper
}

func chipLinks(d nvml.Device) (links []Link) {
	count, _ := field(d, nvml.FI_DEV_C2C_LINK_COUNT, 0)
	for i := range int(min(count, 64)) {
		active, _ := field(d, nvml.FI_DEV_C2C_LINK_GET_STATUS, i)
		if megabytes, _ := field(d, nvml.FI_DEV_C2C_LINK_GET_MAX_BW, i); active == 1 && megabytes > 0 {
			links = append(links, Link{Active: true, To: ToHost, Bandwidth: float64(megabytes) * 1e6})
		}
	}
	return links
}
