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

func TestCardsAreNeverReadOrWrittenDirectly(t *testing.T) {
	const ranks, cardSize = 3, 30_000
	longCards := func(c *joinOptions) { c.Affinity = func() string { return strings.Repeat("f", cardSize) } }
	for _, protocol := range []string{"rndv_get", "rndv_put"} {
		t.Run(protocol, func(t *testing.T) {
			ctx, start := testContext(t), directBytes()
			direct := WithWorkerOptions(ucp.WithProtocols(protocol))
			id, err := NewID(direct) // A meeting on this host would have no direct protocol.
			require.NoError(t, err)
			g := joinGroup(t, ranks, WithID(id), direct, longCards, onHosts(ranks))
			require.Less(t, directBytes()-start, cardSize, "Join")

			g.succeed(t, func(c *Comm) error {
				part, err := c.Split(ctx, 0, 0)
				adopt(t, part)
				return err
			})
			require.Less(t, directBytes()-start, cardSize, "Split")

			next := make(group, ranks)
			g.succeed(t, func(c *Comm) (err error) {
				next[c.Rank()], err = c.Shrink(ctx)
				adopt(t, next[c.Rank()])
				return err
			})
			require.Less(t, directBytes()-start, cardSize, "Shrink")

			next.succeed(t, func(c *Comm) error { return c.Broadcast(ctx, ucm.Bytes(make([]byte, cardSize)), 0) })
			require.Greater(t, directBytes()-start, cardSize, "other data does move directly")
		})
	}
}
