package doctor

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/weft/weft/internal/settings"
)

// port is an RDMA port as sysfs shows it. Reading sysfs needs no library and no privileges.
type port struct {
	device, number        string
	state, physical, rate string
	ethernet              bool
	gids                  []gid
}

type gid struct {
	index        int
	address      netip.Addr
	kind, netdev string
}

func (p port) String() string { return p.device + ":" + p.number }

func (g gid) routable() bool { return g.kind == "RoCE v2" && !g.address.IsLinkLocalUnicast() }

func (m *machine) readPorts() (ports []port) {
	dirs, _ := filepath.Glob(m.path("sys/class/infiniband/*/ports/*")) // the pattern is valid
	for _, dir := range dirs {
		dir, _ = filepath.Rel(m.root, dir)
		named := func(file string) string { // "4: ACTIVE"
			_, name, _ := strings.Cut(m.readText(dir, file), ": ")
			return name
		}
		ports = append(ports, port{
			device: filepath.Base(filepath.Join(dir, "../..")), number: filepath.Base(dir),
			state: named("state"), physical: named("phys_state"), rate: m.readText(dir, "rate"),
			ethernet: m.readText(dir, "link_layer") == "Ethernet", gids: m.readGIDs(dir),
		})
	}
	return ports
}

func (m *machine) readGIDs(dir string) (gids []gid) {
	entries, _ := os.ReadDir(m.path(dir, "gids"))
	for _, entry := range entries {
		index, _ := strconv.Atoi(entry.Name())
		address, err := netip.ParseAddr(m.readText(dir, "gids", entry.Name()))
		if bytes := address.As16(); err == nil && [8]byte(bytes[8:]) != [8]byte{} { // an unused entry has at most a prefix
			gids = append(gids, gid{index, address.Unmap(), m.readText(dir, "gid_attrs/types", entry.Name()), m.readText(dir, "gid_attrs/ndevs", entry.Name())})
		}
	}
	slices.SortFunc(gids, func(a, b gid) int { return cmp.Compare(a.index, b.index) })
	return gids
}

// portSelected reports whether WEFT_NET_DEVICES lets p be used, and whether it names it.
func (m *machine) portSelected(p port) (allowed, named bool) {
	names := []string{p.device, p.String()}
	filter := m.settings.NetDevices.Without(func(name string) bool { // names of network interfaces apply only to TCP
		interfaces, _ := net.Interfaces()
		return slices.ContainsFunc(interfaces, func(i net.Interface) bool { return strings.EqualFold(i.Name, name) })
	})
	allowed = slices.ContainsFunc(names, filter.Allows) && !slices.ContainsFunc(names, filter.Excludes)
	return allowed, allowed && !filter.Allows("")
}

// gidsOf returns the GIDs among which the transport chooses.
func (m *machine) gidsOf(p port) []gid {
	index := m.settings.GIDIndex
	return slices.DeleteFunc(slices.Clone(p.gids), func(g gid) bool { return index >= 0 && g.index != index })
}

func (m *machine) checkPorts() (r Report) {
	if len(m.ports) == 0 {
		return Report{topic{check: "port"}.finding(Absent, "this machine has no RDMA device", "")}
	}
	for _, p := range m.ports {
		r = append(r, m.checkPort(p))
	}
	return r
}

func (m *machine) checkPort(p port) Finding {
	about := topic{"port", p.String()}
	allowed, named := m.portSelected(p)
	gids := m.gidsOf(p)
	unusable := Warning // many cards have a port with no cable
	if named {
		unusable = Broken
	}
	switch {
	case !allowed:
		return about.finding(Absent, "left out by "+settings.NetDevices, "")
	case p.state == "INIT" || p.state == "ARMED":
		return about.finding(unusable, "the link is up, but its state is "+p.state, "Start a subnet manager, such as opensm, on the fabric.")
	case p.state != "ACTIVE":
		return about.finding(unusable, fmt.Sprintf("its state is %s, and the link's is %s", p.state, p.physical),
			"Check the cable and the switch port, and bring the interface up. If it is spare, leave it out of "+settings.NetDevices+".")
	case len(p.gids) == 0:
		return about.finding(unusable, "it has no GID in this network namespace", "Give its interface an address. A container needs the host's network, or an interface on that NIC.")
	case len(gids) == 0:
		return about.finding(Broken, fmt.Sprintf("it has no GID at index %d", m.settings.GIDIndex), "Unset "+settings.RDMAGIDIndex+", so that each port's best is used.")
	}
	shown := gids[0]
	if p.ethernet {
		i := slices.IndexFunc(gids, gid.routable)
		if i < 0 {
			remedy := "Give " + cmp.Or(shown.netdev, "its interface") + " an IP address."
			if slices.ContainsFunc(p.gids, gid.routable) {
				remedy = "Unset " + settings.RDMAGIDIndex + ", which picks a worse one."
			}
			return about.finding(Warning, "it uses no routable RoCE v2 GID, so it reaches only its own link", remedy)
		}
		shown = gids[i]
	}
	return about.ok(fmt.Sprintf("active at %s; GID %d is %s (%s)", p.rate, shown.index, shown.address, strings.TrimSpace(shown.kind+" "+shown.netdev)))
}
