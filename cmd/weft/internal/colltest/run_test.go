package colltest

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/coll"
	"github.com/weft/weft/ucp"
	"github.com/weft/weft/ucs/memtype"
)

func TestWrongValuesFailTheRun(t *testing.T) {
	const size = 4 * (2*period + 5)
	var first []byte
	for name, c := range map[string]struct {
		allReduce func(send, recv []byte)
		want      string
	}{
		"right":          {func(send, recv []byte) { copy(recv, send) }, ""},
		"one bit":        {func(send, recv []byte) { copy(recv, send); recv[size-4] ^= 1 }, "gave 2 wrong values"},
		"tail unwritten": {func(send, recv []byte) { copy(recv, send[:size-12]) }, "gave 3 wrong values"},
		"misplaced":      {func(send, recv []byte) { copy(recv, send); copy(recv[4096:], send[:4]) }, "gave 2 wrong values"},
		"stale": {func(send, recv []byte) {
			if first == nil {
				first = slices.Clone(send)
			}
			copy(recv, first)
		}, "wrong values"},
	} {
		t.Run(name, func(t *testing.T) {
			var out strings.Builder
			faulty := *findOperation("all_reduce")
			faulty.call = func(_ context.Context, _ *coll.Comm, a *arguments) error {
				c.allReduce(a.send.Bytes(), a.recv.Bytes())
				return nil
			}
			err := run(t.Context(), join(t, 1)[0], &faulty, Options{
				Collective: faulty.name, MinBytes: size, MaxBytes: size, StepFactor: 2, Memory: memtype.Host,
				Types: []coll.DType{coll.Float32}, Ops: []Reduction{{}}, Iterations: 1, Checks: 1,
			}, &out)
			if c.want == "" {
				require.NoError(t, err)
				assert.Contains(t, out.String(), ": 0 OK")
			} else {
				assert.ErrorContains(t, err, c.want)
				assert.Contains(t, out.String(), "FAILED")
			}
		})
	}
}

// No order of summing can leave the exact range if the magnitudes' sum stays in it.
func TestSumsStayExactForAnyNumberOfRanks(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for dtype, f := range formats {
		for _, ranks := range []int{1, 2, 3, 8, 300} {
			values, contributed := make([]int64, ranks), map[int]bool{}
			for range 2000 {
				f.randomValues(values, coll.Sum, random)
				var magnitudes uint64
				for rank, v := range values {
					magnitudes += uint64(max(v, -v))
					if v != 0 {
						contributed[rank] = true
					}
				}
				if magnitudes > uint64(f.limit) {
					t.Fatalf("%s: %v can round or overflow", dtype, values)
				}
			}
			assert.Len(t, contributed, ranks, "%s: a rank that is left out must show", dtype)
		}
	}
}

func join(t *testing.T, ranks int) []*coll.Comm {
	comms, err := coll.JoinLocal(t.Context(), ranks, coll.WithWorkerOptions(ucp.WithNetDevices("lo")))
	require.NoError(t, err)
	for _, c := range comms {
		t.Cleanup(func() { assert.NoError(t, c.Close()) })
	}
	return comms
}

// Each operation passes its check, and fails it if it does nothing.
func TestEveryOperationIsChecked(t *testing.T) {
	comms := join(t, 3)
	runAll := func(op operation, register bool) error {
		errs := make([]error, len(comms))
		var all sync.WaitGroup
		for rank, c := range comms {
			all.Go(func() {
				errs[rank] = run(t.Context(), c, &op, Options{
					MinBytes: 100, MaxBytes: 1000, StepFactor: 10, Memory: memtype.Host, Register: register, Root: -1,
					Types: []coll.DType{coll.Float16}, Ops: []Reduction{{Op: coll.Min}, {coll.Sum, true}}, Iterations: 1, Checks: 1,
				}, io.Discard)
			})
		}
		all.Wait()
		return errors.Join(errs...)
	}
	for _, op := range operations {
		require.NoError(t, errors.Join(runAll(op, false), runAll(op, true)), op.name)
		if op.name != barrier {
			op.call = func(context.Context, *coll.Comm, *arguments) error { return nil }
			assert.ErrorContains(t, runAll(op, false), "wrong values", op.name)
		}
	}
}

func TestSizes(t *testing.T) {
	assert.Equal(t, []int{0, 1, 3, 9}, slices.Collect(Options{MaxBytes: 26, StepFactor: 3}.sizes()))
	assert.Equal(t, []int{0}, slices.Collect(Options{StepFactor: 2}.sizes()))
	assert.Equal(t, []int{4, 7, 10}, slices.Collect(Options{MinBytes: 4, MaxBytes: 10, StepFactor: 1, StepBytes: 3}.sizes()))
	assert.Equal(t, []int{4}, slices.Collect(Options{MinBytes: 4, MaxBytes: 10, StepFactor: 1 << 62}.sizes()))
}
