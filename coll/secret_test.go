package coll

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
)

// directBytes counts what this process has received by protocols that RDMA would not encrypt.
func directBytes() (n int) {
	for _, traffic := range ucp.ReadStats().Traffic {
		if traffic.Op == "receive" && slices.Contains([]string{"rndv_get", "rndv_put"}, traffic.Protocol) {
			n += int(traffic.Bytes)
		}
	}
	return n
}

func TestPeerInfoIsNeverReadOrWrittenDirectly(t *testing.T) {
	const ranks, infoSize = 3, 30_000
	longInfos := func(c *joinOptions) { c.Affinity = func() string { return strings.Repeat("f", infoSize) } }
	for _, protocol := range []string{"rndv_get", "rndv_put"} {
		t.Run(protocol, func(t *testing.T) {
			ctx, start := testContext(t), directBytes()
			direct := WithWorkerOptions(ucp.WithProtocols(protocol))
			id, err := NewID(direct) // joining by the job name would use only shm, which has no direct protocol
			require.NoError(t, err)
			g := joinGroup(t, ranks, WithID(id), direct, longInfos, onHosts(ranks))
			require.Less(t, directBytes()-start, infoSize, "Join")

			g.succeed(t, func(c *Comm) error {
				part, err := c.Split(ctx, 0, 0)
				closeAtEnd(t, part)
				return err
			})
			require.Less(t, directBytes()-start, infoSize, "Split")

			next := make(group, ranks)
			g.succeed(t, func(c *Comm) (err error) {
				next[c.Rank()], err = c.Shrink(ctx)
				closeAtEnd(t, next[c.Rank()])
				return err
			})
			require.Less(t, directBytes()-start, infoSize, "Shrink")

			next.succeed(t, func(c *Comm) error { return c.Broadcast(ctx, ucm.Bytes(make([]byte, infoSize)), 0) })
			require.Greater(t, directBytes()-start, infoSize, "other data does move directly")
		})
	}
}
