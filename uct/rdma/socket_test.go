//go:build cgo

package rdma

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/uct"
)

// noDescriptorLink is a TCP link to this host whose Socket fails for lack of descriptors.
type noDescriptorLink struct{ uct.Link }

func (noDescriptorLink) Peer() uct.Peer       { return uct.Peer{Distance: uct.SameHost} }
func (noDescriptorLink) Socket() (int, error) { return -1, os.NewSyscallError("fcntl", unix.EMFILE) }

func TestALackOfDescriptorsIsNotTakenForALackOfTCP(t *testing.T) {
	_, err := new(socket).open(noDescriptorLink{}, 0)
	require.ErrorIs(t, err, unix.EMFILE)
}
