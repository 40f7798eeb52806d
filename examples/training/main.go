// Training fits a linear model on several ranks, each with data of its own. Part-way
// through, one rank is killed. The others shrink their communicator, and converge.
//
//	go build -o training ./examples/training
//	weft run -n 4 --keep-going -- ./training
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"syscall"
	"time"

	"github.com/weft/weft/coll"
	"github.com/weft/weft/ucm"
)

const (
	features     = 32
	batchSize    = 64
	learningRate = 0.1
	stepTimeout  = 30 * time.Second
)

var (
	steps  = flag.Int64("steps", 200, "steps to train for")
	victim = flag.Int("kill", 0, "the rank that is killed; -1 for none")
	killAt = flag.Int64("at", 20, "the step at which that rank is killed")
)

func main() {
	flag.Parse()
	log.SetFlags(0)
	if err := train(context.Background()); err != nil {
		log.Fatal(err)
	}
}

// model is the same on every rank, because AllReduce gives every rank a bitwise identical result.
type model struct {
	step    []int64 // a slice of one element, so that it can be broadcast
	weights []float32
}

func train(ctx context.Context) error {
	comm, err := coll.Join(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = comm.Close() }() // closes the latest communicator
	isVictim := comm.Rank() == *victim
	data := rand.New(rand.NewPCG(1, uint64(comm.Rank())))

	m := model{make([]int64, 1), make([]float32, features)}
	for m.step[0] < *steps {
		if isVictim && m.step[0] == *killAt {
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		}
		loss, err := m.learn(ctx, comm, data)
		if rankErr, ok := errors.AsType[*coll.RankError](err); ok {
			survivors, err := comm.Shrink(ctx, coll.Exclude(rankErr.Absent...))
			if err = errors.Join(err, comm.Close()); err != nil {
				return err
			}
			comm = survivors
			if comm.Rank() == 0 {
				fmt.Printf("%v: going on with %d ranks\n", rankErr, comm.Size())
			}
			if err := m.resume(ctx, comm); err != nil {
				return err
			}
		} else if err != nil {
			return err
		} else if comm.Rank() == 0 && (m.step[0] == 1 || m.step[0]%50 == 0) {
			fmt.Printf("step %3d on %d ranks: loss %.6f\n", m.step[0], comm.Size(), loss)
		}
	}
	return nil
}

// learn takes one step of gradient descent on all ranks' batches, and returns their
// mean loss. If it fails, the model is unchanged.
func (m *model) learn(ctx context.Context, comm *coll.Comm, data *rand.Rand) (float32, error) {
	sums := make([]float32, features+1) // the gradient, and then the loss
	x := make([]float32, features)
	for range batchSize {
		var residual float32
		for i := range x {
			x[i] = float32(data.NormFloat64())
			residual += (m.weights[i] - trueWeight(i)) * x[i]
		}
		for i := range x {
			sums[i] += residual * x[i] / batchSize
		}
		sums[features] += residual * residual / batchSize
	}

	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if err := comm.AllReduce(ctx, ucm.Slice(sums), ucm.Slice(sums), coll.Float32, coll.Avg, coll.Label(uint64(m.step[0]))); err != nil {
		return 0, err
	}
	for i := range m.weights {
		m.weights[i] -= learningRate * sums[i]
	}
	m.step[0]++
	return sums[features], nil
}

// trueWeight is what the data is made from.
func trueWeight(i int) float32 { return float32(i%7) - 3 }

// resume gives all survivors the same model. After a failure, a call may have succeeded on some
// ranks and failed on others, so the ranks may be one step apart.
func (m *model) resume(ctx context.Context, comm *coll.Comm) error {
	return coll.WaitAll(ctx, comm.PostBroadcast(ucm.Slice(m.step), 0), comm.PostBroadcast(ucm.Slice(m.weights), 0))
}
