//go:build cgo

package rdma

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/settings"
	"github.com/weft/weft/internal/testutil/ctest"
	"github.com/weft/weft/internal/testutil/cudatest"
	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/internal/testutil/rdmatest"
	"github.com/weft/weft/internal/wireup"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
	"github.com/weft/weft/uct"
	"github.com/weft/weft/uct/ucttest"
)

// What testdata/nic.c can do with GPU memory.
const (
	takesDMABuf = 1 << iota
	refusesDMABuf
	takesPeerMemory
)

// besideTheGPU is a topology with rxe0 on the PCIe switch of the CUDA double's first GPU, and rxe1 far
// from it.
const besideTheGPU = `{"version": 1,
"nodes": [{"id": 0, "socket": 0}, {"id": 1, "socket": 1}],
"bridges": [{"id": "pci0000:00"}, {"id": "pci0000:80"}, {"id": "0000:01:00.0", "parent": "pci0000:00"}],
"gpus": [{"vendor": "nvidia", "pci": "0000:3b:00.0", "numa": 0, "parent": "0000:01:00.0"}],
"nics": [
	{"name": "rxe0", "pci": "0000:3c:00.0", "numa": 0, "parent": "0000:01:00.0", "ports": [{"number": 1, "active": true, "gbps": 100}]},
	{"name": "rxe1", "pci": "0000:81:00.0", "numa": 1, "parent": "pci0000:80", "ports": [{"number": 1, "active": true, "gbps": 100}]}
]}`

func useTopology(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "topology.json")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	t.Setenv(settings.TopologyFile, path)
	return path
}

type nic struct {
	t       *testing.T
	library string
}

// useNIC makes the test's Ifaces open the NIC double, on these devices.
func useNIC(t *testing.T, devices string, abilities uintptr) nic {
	rdmatest.RequireVM(t)
	n := nic{t, os.Getenv("WEFT_TEST_NIC")}
	require.NotEmpty(t, n.library, "test/rdma/run builds the double")
	t.Setenv(settings.VerbsLibrary, n.library)
	t.Setenv(settings.NetDevices, devices)
	useTopology(t, besideTheGPU)
	ctest.Call(t, n.library, "nic_reset", abilities)
	if abilities&takesPeerMemory != 0 {
		usual := peerMemoryModules[memtype.CUDA]
		peerMemoryModules[memtype.CUDA] = []string{t.TempDir()}
		t.Cleanup(func() { peerMemoryModules[memtype.CUDA] = usual })
	}
	return n
}

// journal returns the lines since the last call that have one of the words.
func (n nic) journal(words ...string) (lines []string) {
	text := make([]byte, 1<<16)
	text = text[:ctest.Call(n.t, n.library, "nic_journal", uintptr(unsafe.Pointer(&text[0])))]
	for line := range strings.Lines(string(text)) {
		if slices.ContainsFunc(words, func(w string) bool { return strings.Contains(line, w) }) {
			lines = append(lines, strings.TrimSpace(line))
		}
	}
	return lines
}

func openIface(t *testing.T) *iface {
	opened, err := open(uct.Config{Logger: slog.New(slog.NewTextHandler(t.Output(), nil))})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, opened.Close()) })
	return opened.(*iface)
}

func connectPair(t *testing.T) (owner, user *conn) {
	var (
		links [2]*wireup.Link
		conns [2]uct.Conn
		errs  [2]error
		both  sync.WaitGroup
	)
	links[0], links[1], errs[0] = wireup.Pair(uct.Network)
	require.NoError(t, errs[0])
	for i, opened := range []*iface{openIface(t), openIface(t)} {
		both.Go(func() { conns[i], errs[i] = links[i].Connect(t.Context(), opened) })
	}
	both.Wait()
	require.NoError(t, errors.Join(errs[0], errs[1], links[0].Close(), links[1].Close()))
	t.Cleanup(func() { require.NoError(t, errors.Join(conns[0].Close(), conns[1].Close())) })
	return conns[0].(*conn), conns[1].(*conn)
}

func share(t *testing.T, owner, user *conn, b ucm.Buffer, rights uct.Ability) uct.Remote {
	registration, err := owner.RegisterFor(b, rights)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, registration.Close()) })
	remote, err := user.Attach(registration.AppendKey(nil))
	require.NoError(t, err)
	return remote
}

func finish(pending uct.Pending, err error) error {
	for done := false; err == nil && !done; time.Sleep(time.Millisecond) {
		done, err = pending.Done() // it ends within the keepalive time
	}
	return err
}

func TestConformanceOfANIC(t *testing.T) {
	useNIC(t, "rxe0,rxe1", takesDMABuf)
	t.Setenv(settings.RDMAGPUDirect, "on")
	require.True(t, openIface(t).attrs.Accepts(ucm.Class{Type: memtype.CUDA}))
	transport, _ := uct.Lookup("rdma")
	ucttest.Run(t, transport)
}

func TestGPUDirectTakesTheFirstWayThatWorks(t *testing.T) {
	for _, c := range []struct {
		name, devices, setting string
		abilities              uintptr
		attempts               []string
		reached                bool
	}{
		{"both", "rxe0", "auto", takesDMABuf | takesPeerMemory, []string{"DMA-buf"}, true},
		{"DMA-buf fails", "rxe0", "auto", refusesDMABuf | takesPeerMemory, []string{"DMA-buf refused", "peer memory"}, true},
		{"peer memory", "rxe0", "auto", takesPeerMemory, []string{"peer memory"}, true},
		{"DMA-buf alone fails", "rxe0", "auto", refusesDMABuf, []string{"DMA-buf refused"}, false},
		{"neither", "rxe0", "on", 0, nil, false},
		{"turned off", "rxe0", "off", takesDMABuf, nil, false},
		{"far", "rxe1", "auto", takesDMABuf, nil, false},
		{"far, but turned on", "rxe1", "on", takesDMABuf, []string{"DMA-buf"}, true},
		{"one rail of two is near", "rxe0,rxe1", "auto", takesDMABuf, []string{"DMA-buf"}, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			n := useNIC(t, c.devices, c.abilities)
			t.Setenv(settings.RDMAGPUDirect, c.setting)
			content := gputest.Noise(1, 5000)
			memory := gputest.Alloc(t, memtype.CUDA, content)
			owner, user := connectPair(t)
			if c.reached {
				got := make([]byte, len(content)-1)
				require.NoError(t, finish(share(t, owner, user, memory.Sub(1, len(got)), uct.Get).Get(0, ucm.Bytes(got))))
				require.Equal(t, content[1:], got)
				require.True(t, cudatest.SyncsMemoryOps(t, memory.Pointer()))
			} else {
				_, err := owner.RegisterFor(memory, uct.Get)
				require.ErrorIs(t, err, uct.ErrUnsupported)
			}
			require.Equal(t, c.attempts, slices.Compact(n.journal("DMA-buf", "peer memory")))
		})
	}
}

// A copy ends when its signalled request completes, so that request must not be able to pass the
// writes.
func TestWhatANICWritesIsFlushedBeforeTheCopyEnds(t *testing.T) {
	n := useNIC(t, "rxe0", takesDMABuf)
	const size = 5000
	buffer := func(typ memtype.Type, seed int) ucm.Buffer { return gputest.Alloc(t, typ, gputest.Noise(seed, size)) }
	owner, user := connectPair(t)
	for i, c := range []struct {
		local, remote memtype.Type
		right         uct.Ability
		want          []string
	}{
		{memtype.Host, memtype.CUDA, uct.Put, []string{"host writes gpu 5000", "host reads gpu 1 signalled"}},
		{memtype.CUDA, memtype.CUDA, uct.Put, []string{"gpu writes gpu 5000", "host reads gpu 1 signalled"}},
		{memtype.CUDA, memtype.Host, uct.Put, []string{"gpu writes host 5000", "host reads host 1 signalled"}},
		{memtype.CUDA, memtype.Host, uct.Get, []string{"gpu reads host 5000", "gpu writes host 1 fenced signalled"}},
		{memtype.Host, memtype.CUDA, uct.Get, []string{"host reads gpu 5000 signalled"}},
	} {
		local, far := buffer(c.local, 2*i), buffer(c.remote, 2*i+1)
		start := uct.Remote.Get
		if c.right == uct.Put {
			start = uct.Remote.Put
		}
		require.NoError(t, finish(start(share(t, owner, user, far, c.right), 0, local)))
		require.Equal(t, gputest.Read(t, far), gputest.Read(t, local))
		require.Equal(t, c.want, n.journal("reads", "writes"))
	}
}

func TestAnAllocationIsRegisteredOnceForAllItsKeys(t *testing.T) {
	n := useNIC(t, "rxe0", takesDMABuf)
	memory := gputest.Alloc(t, memtype.CUDA, make([]byte, 5000))
	owner, _ := connectPair(t)
	keys := map[string]bool{}
	const rounds = maxWindowUses + 10 // enough for a window's key to repeat
	for range rounds {
		registration, err := owner.RegisterFor(memory.Sub(8, 100), uct.Get)
		require.NoError(t, err)
		keys[string(registration.AppendKey(nil))] = true
		require.NoError(t, registration.Close())
	}
	require.Len(t, keys, rounds)
	require.Equal(t, []string{"DMA-buf"}, n.journal("DMA-buf"))
}

func TestSettingsReachThePath(t *testing.T) {
	n := useNIC(t, "rxe0:1", 0)
	connectPair(t)
	require.Equal(t, []string{"path: GID 1, level 0, class 0"}, slices.Compact(n.journal("path")))
	t.Setenv(settings.RDMAServiceLevel, "3")
	t.Setenv(settings.RDMATrafficClass, "104")
	t.Setenv(settings.RDMAGIDIndex, "1")
	connectPair(t)
	require.Equal(t, []string{"path: GID 1, level 3, class 104"}, slices.Compact(n.journal("path")))

	t.Setenv(settings.RDMAGIDIndex, "9")
	_, err := open(uct.Config{})
	require.ErrorContains(t, err, "rxe0: port 1: it has no GID at index 9 (WEFT_RDMA_GID_INDEX); rxe1: it is left out by WEFT_NET_DEVICES")
}

func TestTheNearestNICComesFirst(t *testing.T) {
	useNIC(t, "rxe0,rxe1", 0)
	require.Equal(t, "rxe0:1", openIface(t).ports[0].String())
	useTopology(t, strings.NewReplacer("rxe0", "rxe1", "rxe1", "rxe0").Replace(besideTheGPU))
	require.Equal(t, "rxe1:1", openIface(t).ports[0].String())
}
