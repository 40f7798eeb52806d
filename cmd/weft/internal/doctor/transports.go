package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/internal/driver/nvml"
	"github.com/weft/weft/internal/settings"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
	"github.com/weft/weft/ucs/memtype"
	"github.com/weft/weft/uct"
	"github.com/weft/weft/uct/dmabuf"
)

var vendors = map[memtype.Type]accel.Vendor{memtype.CUDA: accel.CUDA, memtype.ROCm: accel.ROCm}

// gpuCount does not block once a worker has opened the driver.
func gpuCount(t memtype.Type) int {
	driver, err := accel.Open(vendors[t])
	if err != nil {
		return 0
	}
	return len(driver.Devices())
}

func (m *machine) checkTransports(ctx context.Context, transports []ucp.TransportInfo) (r Report) {
	for _, t := range transports {
		if t.Err != nil {
			r = append(r, m.explainUnusable(t))
			continue
		}
		if t.Name == "rdma" && m.settings.Encrypt {
			r = append(r, topic{"transport", t.Name}.finding(Absent, "TLS is on, and it cannot encrypt, so other hosts are reached over TCP", ""))
			continue
		}
		for _, test := range m.transferTests(t) {
			r = append(r, m.transferFinding(test, m.runTransfer(ctx, test)))
		}
	}
	// The dma-buf probe runs last, because the GPU context that it creates may keep other processes
	// from using the GPU.
	for _, memory := range []memtype.Type{memtype.CUDA, memtype.ROCm} {
		if slices.ContainsFunc(transports, func(t ucp.TransportInfo) bool { return t.Attrs.Accepts(ucm.Class{Type: memory}) }) {
			for gpu := range gpuCount(memory) {
				_, err := withTimeout(m.Timeout, func() (struct{}, error) { return struct{}{}, dmabuf.Probe(memory, gpu) })
				r = append(r, m.dmabufFinding(topic{"dmabuf", fmt.Sprintf("%s:%d", memory, gpu)}, err))
			}
		}
	}
	return r
}

// explainUnusable returns the finding for an unusable transport. It distinguishes missing hardware
// from hardware that is present but unused.
func (m *machine) explainUnusable(t ucp.TransportInfo) Finding {
	about := topic{"transport", t.Name}
	why := t.Err.Error()
	_, hidden := os.LookupEnv("CUDA_VISIBLE_DEVICES")
	hasNVIDIA := slices.ContainsFunc(m.gpus, func(g nvml.GPU) bool { return g.Err == nil })
	switch {
	case strings.HasSuffix(why, "left out by "+settings.Transports):
	case t.Name == "cuda_copy" && hasNVIDIA && hidden:
		return about.finding(Warning, why, "Check that CUDA_VISIBLE_DEVICES names the GPUs that you mean.")
	case t.Name == "cuda_copy" && hasNVIDIA:
		return about.finding(Broken, "there is a GPU, but: "+why,
			"Install the driver's libcuda.so.1 and load nvidia_uvm. A container needs compute in NVIDIA_DRIVER_CAPABILITIES.")
	case t.Name == "rocm_copy" && m.exists("dev/kfd"):
		return about.finding(Warning, "there is an AMD GPU, but: "+why, "Install ROCm's HIP runtime, and join the groups render and video.")
	case t.Name == "gdrcopy" && hasNVIDIA:
		return about.finding(Absent, why, "Optional: GDRCopy's library and its module gdrdrv speed up small messages in GPU memory.")
	case t.Name == "rdma" && len(m.usablePorts()) > 0:
		return about.finding(Warning, "there is an active port, but traffic would take TCP: "+why,
			"Install rdma-core with its providers, and load ib_uverbs. A container needs /dev/infiniband.")
	}
	return about.finding(Absent, why, "")
}

func (m *machine) usablePorts() []port {
	return slices.DeleteFunc(slices.Clone(m.ports), func(p port) bool {
		allowed, _ := m.portSelected(p)
		return !allowed || p.state != "ACTIVE" || len(m.gidsOf(p)) == 0
	})
}

// transferTests returns tests that cover each memory type that t accepts, each GPU, and each RDMA
// port.
func (m *machine) transferTests(t ucp.TransportInfo) (tests []transferTest) {
	abilities := t.Attrs.Abilities
	base := transferTest{Transport: t.Name, Encrypt: m.settings.Encrypt, Memory: memtype.Host, Direct: abilities != uct.LocalCopy && !abilities.Has(uct.Messages)}
	switch {
	case !abilities.Has(uct.Messages):
		base.MessageTransport = "shm"
	case t.Attrs.Reach == uct.SameWorker:
		base.Loopback = true
	}
	if t.Name == "rdma" {
		for _, p := range m.usablePorts() {
			onPort := base
			onPort.Ports = []string{p.String()}
			oneSided := onPort // it registers memory, and the NIC reads and writes that
			oneSided.Direct = true
			tests = append(tests, onPort, oneSided)
			base.Ports = append(base.Ports, p.String())
		}
	}
	if len(tests) == 0 && (abilities.Has(uct.Messages) || t.Attrs.Accepts(ucm.Class{Type: memtype.Host})) {
		tests = append(tests, base)
	}
	for _, memory := range []memtype.Type{memtype.CUDA, memtype.ROCm} {
		if base.Loopback || !t.Attrs.Accepts(ucm.Class{Type: memory}) {
			continue
		}
		base.Memory = memory
		base.Direct = abilities != uct.LocalCopy
		for gpu, n := 0, gpuCount(memory); gpu < n; gpu++ {
			base.GPUs = [2]int{gpu, (gpu + 1) % n}
			tests = append(tests, base)
		}
	}
	return tests
}

func (m *machine) transferFinding(t transferTest, o sideResult) Finding {
	about := topic{"transport", t.String()}
	avoid := " Meanwhile, " + settings.Transports + "=^" + t.Transport + " avoids it."
	switch {
	case strings.HasPrefix(o.Failure, wrongData):
		return about.finding(Broken, o.Failure, "Run no job here until the memory and the devices on this path are tested. If they are sound, report it as a bug."+avoid)
	case o.Failure != "":
		return about.finding(Broken, o.Failure, m.remedy(t)+avoid)
	case len(o.Protocols) == 0:
		return about.finding(Warning, "a slower path was taken: "+cmp.Or(o.WhyNot, "no protocol chose it"), m.remedy(t))
	}
	return about.ok(fmt.Sprintf("%d messages each way, every byte right (%s)", len(testSizes), strings.Join(o.Protocols, ", ")))
}

func (m *machine) remedy(t transferTest) string {
	switch {
	case t.Transport == "cma":
		return m.cmaRemedy()
	case t.Transport == "tcp":
		return "Bring the interface lo up, and let the firewall pass its traffic."
	case t.Transport == "shm":
		return "Let the sandbox allow memfd_create and Unix sockets, and check the limits on memory."
	case t.Transport == "rdma" && t.Memory != memtype.Host:
		return "Turn off PCIe ACS and IOMMU translation between the NIC and the GPU; weft topo GPU NIC shows the path."
	case t.Transport == "rdma":
		return "Lift the limit on locked memory, check the GID and the MTU, and compare with ibv_rc_pingpong."
	case t.Memory != memtype.Host:
		return "The GPUs need free memory, a compute mode that admits two processes, and peer access to each other."
	}
	return "Run weft perftest --pair --check with WEFT_LOG_LEVEL=debug to see more."
}

func (m *machine) cmaRemedy() string {
	switch scope := m.readText("proc/sys/kernel/yama/ptrace_scope"); {
	case scope == "3":
		return "kernel.yama.ptrace_scope is 3 until a reboot. Memory from ucm.Alloc is fast without CMA."
	case scope != "" && scope != "0":
		return "Set kernel.yama.ptrace_scope to 0, or grant CAP_SYS_PTRACE. Memory from ucm.Alloc is fast without either."
	case m.processStatus("Seccomp") == "2":
		return "Let the seccomp profile allow process_vm_readv and process_vm_writev, as --cap-add SYS_PTRACE does in Docker."
	}
	return "Let the security module (AppArmor, SELinux) allow ptrace between the job's processes."
}

func (m *machine) dmabufFinding(about topic, err error) Finding {
	switch {
	case err == nil:
		return about.ok("its memory can be exported to a NIC")
	case !errors.Is(err, uct.ErrUnsupported):
		return about.finding(Broken, err.Error(), "See that the GPU has free memory. Otherwise: "+resetGPU)
	case len(m.usablePorts()) == 0:
		return about.finding(Absent, err.Error(), "")
	case m.exists("sys/module/nvidia_peermem") || m.exists("sys/kernel/mm/memory_peers"):
		return about.finding(Absent, "a peer-memory module serves in its place: "+err.Error(), "")
	}
	return about.finding(Warning, "RDMA must copy GPU memory through the host: "+err.Error(),
		"Use Linux 5.12 or later with NVIDIA's open kernel module, or load nvidia_peermem.")
}
