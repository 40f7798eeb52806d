//go:build cgo

package coll_test

import (
	"context"
	"fmt"

	"github.com/weft/weft/coll"
	_ "github.com/weft/weft/plugin/cuda"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

// One goroutine queues the calls of two ranks on a GPU. A program passes streams of its own,
// and need not wait: what it queues there next sees the result.
func ExampleGroup() {
	ctx := context.Background()
	comms, err := coll.JoinLocal(ctx, 2)
	exitOn(err)

	const defaultStream = 0
	var (
		group    coll.Group
		requests []coll.Request
		values   ucm.Buffer
	)
	for rank, comm := range comms {
		memory, err := ucm.Alloc(memtype.CUDA, 8)
		exitOn(err)
		defer func() { exitOn(memory.Free()) }()
		defer comm.Close()
		values = memory.Buffer()
		exitOn(ucm.Copy(values, ucm.Slice([]float32{1, float32(rank)})))
		requests = append(requests, comm.PostAllReduce(values, values, coll.Float32, coll.Sum, group.OnStream(defaultStream)))
	}
	exitOn(group.Start(ctx))
	exitOn(coll.WaitAll(ctx, requests...))

	sums := make([]float32, 2)
	exitOn(ucm.Copy(ucm.Slice(sums), values))
	fmt.Println(sums)
	// Output: [2 1]
}
