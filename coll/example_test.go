package coll_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"sync"

	"github.com/weft/weft/coll"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

func exitOn(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// onRanks runs the ranks of a job as goroutines. Usually each is a process, and calls Join.
func onRanks(size int, rank func(ctx context.Context, comm *coll.Comm)) {
	ctx := context.Background()
	comms, err := coll.JoinLocal(ctx, size)
	exitOn(err)
	var ranks sync.WaitGroup
	for _, comm := range comms {
		ranks.Go(func() {
			defer comm.Close()
			rank(ctx, comm)
		})
	}
	ranks.Wait()
}

// Under a launcher, such as `weft run -n 2` or mpirun, Join needs no options.
func ExampleJoin() {
	ctx := context.Background()
	job := fmt.Sprint("example-", os.Getpid())
	var ranks sync.WaitGroup
	for rank := range 2 {
		ranks.Go(func() {
			comm, err := coll.Join(ctx, coll.WithRank(rank, 2), coll.WithJob(job))
			exitOn(err)
			defer comm.Close()
			exitOn(comm.Barrier(ctx))
			fmt.Println("rank", comm.Rank(), "of", comm.Size())
		})
	}
	ranks.Wait()
	// Unordered output:
	// rank 0 of 2
	// rank 1 of 2
}

// With an ID, which rank 0 hands to the others by any means, ranks need no launcher.
func ExampleNewID() {
	id, err := coll.NewID()
	exitOn(err)
	var ranks sync.WaitGroup
	for rank := range 2 {
		ranks.Go(func() {
			comm, err := coll.Join(context.Background(), coll.WithID(id), coll.WithRank(rank, 2))
			exitOn(err)
			defer comm.Close()
			fmt.Println("rank", comm.Rank(), "of", comm.Size())
		})
	}
	ranks.Wait()
	// Unordered output:
	// rank 0 of 2
	// rank 1 of 2
}

func ExampleComm_AllReduce() {
	onRanks(3, func(ctx context.Context, comm *coll.Comm) {
		values := []float32{1, float32(comm.Rank())}
		exitOn(comm.AllReduce(ctx, ucm.Slice(values), ucm.Slice(values), coll.Float32, coll.Sum))
		fmt.Println(values)
	})
	// Output:
	// [3 3]
	// [3 3]
	// [3 3]
}

func ExampleComm_Reduce() {
	onRanks(3, func(ctx context.Context, comm *coll.Comm) {
		own, largest := []int32{int32(10 * comm.Rank())}, make([]int32, 1)
		exitOn(comm.Reduce(ctx, ucm.Slice(own), ucm.Slice(largest), coll.Int32, coll.Max, 0))
		if comm.Rank() == 0 {
			fmt.Println(largest)
		}
	})
	// Output: [20]
}

func ExampleComm_Gather() {
	onRanks(3, func(ctx context.Context, comm *coll.Comm) {
		all := make([]byte, comm.Size())
		exitOn(comm.Gather(ctx, ucm.Bytes([]byte{'a' + byte(comm.Rank())}), ucm.Bytes(all), 0))
		if comm.Rank() == 0 {
			fmt.Println(string(all))
		}
	})
	// Output: abc
}

func ExampleComm_Scatter() {
	onRanks(2, func(ctx context.Context, comm *coll.Comm) {
		part := make([]byte, 3)
		exitOn(comm.Scatter(ctx, ucm.Bytes([]byte("onetwo")), ucm.Bytes(part), 0))
		fmt.Println(comm.Rank(), string(part))
	})
	// Unordered output:
	// 0 one
	// 1 two
}

func ExampleComm_Broadcast() {
	onRanks(2, func(ctx context.Context, comm *coll.Comm) {
		seed := make([]int64, 1)
		if comm.Rank() == 0 {
			seed[0] = 42
		}
		exitOn(comm.Broadcast(ctx, ucm.Slice(seed), 0))
		fmt.Println(seed)
	})
	// Output:
	// [42]
	// [42]
}

func ExampleComm_AllGather() {
	onRanks(2, func(ctx context.Context, comm *coll.Comm) {
		ours, all := []int32{int32(10 + comm.Rank())}, make([]int32, comm.Size())
		exitOn(comm.AllGather(ctx, ucm.Slice(ours), ucm.Slice(all)))
		fmt.Println(all)
	})
	// Output:
	// [10 11]
	// [10 11]
}

func ExampleComm_ReduceScatter() {
	onRanks(2, func(ctx context.Context, comm *coll.Comm) {
		blocks, ours := []int32{1, 10}, make([]int32, 1)
		exitOn(comm.ReduceScatter(ctx, ucm.Slice(blocks), ucm.Slice(ours), coll.Int32, coll.Sum))
		fmt.Println("rank", comm.Rank(), "has", ours)
	})
	// Unordered output:
	// rank 0 has [2]
	// rank 1 has [20]
}

func ExampleComm_AllToAll() {
	onRanks(2, func(ctx context.Context, comm *coll.Comm) {
		blocks := []byte([]string{"ab", "AB"}[comm.Rank()])
		exitOn(comm.AllToAll(ctx, ucm.Bytes(blocks), ucm.Bytes(blocks)))
		fmt.Printf("rank %d has %s\n", comm.Rank(), blocks)
	})
	// Unordered output:
	// rank 0 has aA
	// rank 1 has bB
}

// Each rank of a ring sends to its right and receives from its left.
func ExampleWaitAll() {
	onRanks(3, func(ctx context.Context, comm *coll.Comm) {
		rank, size := comm.Rank(), comm.Size()
		out, in := []int32{int32(rank)}, make([]int32, 1)
		exitOn(coll.WaitAll(ctx, comm.PostSend(ucm.Slice(out), (rank+1)%size), comm.PostRecv(ucm.Slice(in), (rank+size-1)%size)))
		fmt.Println("rank", rank, "heard from", in[0])
	})
	// Unordered output:
	// rank 0 heard from 2
	// rank 1 heard from 0
	// rank 2 heard from 1
}

func ExampleComm_Split() {
	onRanks(3, func(ctx context.Context, comm *coll.Comm) {
		part, err := comm.Split(ctx, comm.Rank()%2, comm.Rank())
		exitOn(err)
		defer part.Close()
		fmt.Println("rank", comm.Rank(), "is", part.Rank(), "of", part.Size())
	})
	// Unordered output:
	// rank 0 is 0 of 2
	// rank 1 is 0 of 1
	// rank 2 is 1 of 2
}

// On one host, ranks read each other's windows directly.
func ExampleComm_Register() {
	onRanks(2, func(ctx context.Context, comm *coll.Comm) {
		memory, err := ucm.Alloc(memtype.Host, 4)
		exitOn(err)
		defer func() { exitOn(memory.Free()) }()
		window, err := comm.Register(ctx, memory.Buffer())
		exitOn(err)

		memory.Bytes()[comm.Rank()] = 1
		exitOn(comm.AllReduce(ctx, memory.Buffer(), memory.Buffer(), coll.Uint8, coll.Max))
		fmt.Printf("%d\n", memory.Bytes())
		exitOn(window.Deregister(ctx))
	})
	// Output:
	// [1 1 0 0]
	// [1 1 0 0]
}

// The survivors of a failure learn who died, and go on without that rank.
func ExampleComm_Shrink() {
	onRanks(3, func(ctx context.Context, comm *coll.Comm) {
		if comm.Rank() == 1 {
			exitOn(comm.Abort())
			return
		}
		if failure, ok := errors.AsType[*coll.RankError](comm.Barrier(ctx)); ok {
			survivors, err := comm.Shrink(ctx)
			exitOn(err)
			defer survivors.Close()
			exitOn(survivors.Barrier(ctx))
			fmt.Println("without", failure.Dead, "rank", comm.Rank(), "is", survivors.Rank(), "of", survivors.Size())
		}
	})
	// Unordered output:
	// without [1] rank 0 is 0 of 2
	// without [1] rank 2 is 1 of 2
}

func ExampleComm_Grow() {
	ctx, job := context.Background(), coll.WithJob(fmt.Sprint("growing-", os.Getpid()))
	comm, err := coll.Join(ctx, job, coll.WithRank(0, 1))
	exitOn(err)
	defer comm.Close()

	var newcomer sync.WaitGroup
	newcomer.Go(func() {
		joined, err := coll.Join(ctx, job, coll.WithRank(1, 2))
		exitOn(err)
		exitOn(joined.Close())
	})
	grown, err := comm.Grow(ctx, 1)
	exitOn(err)
	defer grown.Close()
	newcomer.Wait()
	fmt.Println(comm.Size(), "has become", grown.Size())
	// Output: 1 has become 2
}

// Ranks that make different calls get an error, and no wrong data.
func ExampleLabel() {
	onRanks(2, func(ctx context.Context, comm *coll.Comm) {
		err := comm.Barrier(ctx, coll.Label(uint64(100+comm.Rank())))
		fmt.Println(errors.Is(err, coll.ErrMismatch))
	})
	// Output:
	// true
	// true
}
