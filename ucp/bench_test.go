package ucp_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
)

// BenchmarkMessage is the CPU time of both sides of one small message, on one core,
// beside receives with other tags. It should not grow with their number.
func BenchmarkMessage(b *testing.B) {
	for _, posted := range []int{0, 1000, 100_000} {
		b.Run(fmt.Sprintf("posted=%d", posted), func(b *testing.B) {
			p, ctx := newPair(b, "shm"), context.Background()
			for i := range posted {
				p.b.PostRecv(ucp.Tag(2+i), ucp.Exact, ucm.Bytes(nil))
			}
			src, dst := ucm.Bytes(make([]byte, 8)), ucm.Bytes(make([]byte, 8))
			b.ReportAllocs()
			for b.Loop() {
				if err := p.a.Send(ctx, 1, src); err != nil {
					require.NoError(b, err)
				}
				if _, err := p.b.Recv(ctx, 1, ucp.Exact, dst); err != nil {
					require.NoError(b, err)
				}
			}
		})
	}
}

// BenchmarkWindow is the CPU time of each step of a small posted message, on one core.
func BenchmarkWindow(b *testing.B) {
	const window = 96
	p, ctx := newPair(b, "shm"), context.Background()
	src, dst := ucm.Bytes(make([]byte, 8)), ucm.Bytes(make([]byte, 8))
	var sends, receives [window]ucp.Request
	waitFor := func(requests *[window]ucp.Request) {
		for i := range requests {
			if _, err := requests[i].Wait(ctx); err != nil {
				require.NoError(b, err)
			}
		}
	}
	steps := []struct {
		name  string
		run   func()
		spent time.Duration
	}{
		{name: "post-recv", run: func() {
			for i := range receives {
				receives[i] = p.b.PostRecv(1, ucp.Exact, dst)
			}
		}},
		{name: "post-send", run: func() {
			for i := range sends {
				sends[i] = p.a.PostSend(1, src)
			}
		}},
		{name: "wait-send", run: func() { waitFor(&sends) }},
		{name: "wait-recv", run: func() { waitFor(&receives) }},
	}
	for b.Loop() {
		for i := range steps {
			start := time.Now()
			steps[i].run()
			steps[i].spent += time.Since(start)
		}
	}
	for _, step := range steps {
		b.ReportMetric(float64(step.spent)/float64(b.N*window), "ns/"+step.name)
	}
}
