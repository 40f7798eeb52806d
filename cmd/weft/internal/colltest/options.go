// Package colltest times and checks collectives, in the manner of nccl-tests.
package colltest

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/weft/weft/cmd/weft/internal/machine"
	"github.com/weft/weft/coll"
	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/ucp"
	"github.com/weft/weft/ucs/memtype"
)

// Options say what to run. They must be equal on every rank.
type Options struct {
	Collective         string
	MinBytes, MaxBytes int
	StepBytes          int
	StepFactor         int // above 1, it takes the place of StepBytes
	Types              []coll.DType
	Ops                []Reduction
	Root               int  // -1 for each in turn
	Register           bool // the buffers lie in a window
	Memory             memtype.Type
	WaitMode           WaitMode
	Iterations, Warmup int
	Checks             int // checked calls for each row, outside the timing
	JSON               bool
}

// WaitMode is how a rank waits for its calls on GPU memory. The values are those of -z.
type WaitMode int

// The first two queue the calls on a stream.
const (
	WaitForLast WaitMode = iota
	WaitForEach
	WaitInCall
)

// buffersPerRank counts the input, the output and the host's copy of either.
const buffersPerRank = 3

// Validate says why this host cannot run o with that many ranks on it.
func (o Options) Validate(localRanks int) error {
	switch {
	case findOperation(o.Collective) == nil:
		return fmt.Errorf("unknown collective %q: use one of %s", o.Collective, strings.Join(Names(), ", "))
	case o.MinBytes > o.MaxBytes:
		return fmt.Errorf("the smallest size, %d, is above the largest, %d", o.MinBytes, o.MaxBytes)
	case o.StepFactor < 1:
		return fmt.Errorf("the step factor must be at least 1, not %d", o.StepFactor)
	case o.StepFactor == 1 && o.StepBytes < 1:
		return errors.New("the step must be at least 1 byte")
	case o.Iterations < 1:
		return fmt.Errorf("the number of iterations must be at least 1, not %d", o.Iterations)
	case o.Warmup < 0 || o.Checks < 0:
		return errors.New("the numbers of warm-up and checked iterations cannot be negative")
	case o.Memory != memtype.Host && o.Memory != memtype.CUDA:
		return fmt.Errorf("cannot test %s memory: use host or cuda", o.Memory)
	}
	if o.Memory == memtype.CUDA {
		if _, err := accel.Open(accel.CUDA); err != nil {
			return fmt.Errorf("cannot test cuda memory: %w", err)
		}
	}
	return machine.CheckFits(localRanks*buffersPerRank, o.MaxBytes)
}

// CheckSettings finds the errors in WEFT_* variables that only a worker detects. The launcher calls
// it so that an error is reported once, not by every rank.
func CheckSettings() error {
	worker, err := ucp.NewWorker()
	if err != nil {
		return err
	}
	return worker.Close()
}

func (o Options) sizes() iter.Seq[int] {
	return func(yield func(int) bool) {
		for size := o.MinBytes; yield(size); {
			switch { // the comparisons are arranged not to overflow
			case o.StepFactor == 1 && o.StepBytes <= o.MaxBytes-size:
				size += o.StepBytes
			case o.StepFactor > 1 && size <= o.MaxBytes/o.StepFactor && o.MaxBytes > 0:
				size = max(size*o.StepFactor, 1)
			default:
				return
			}
		}
	}
}

// ParseTypes reads the name of an element type, or "all".
func ParseTypes(name string) ([]coll.DType, error) {
	if !strings.EqualFold(name, "all") {
		t, err := coll.ParseDType(name)
		return []coll.DType{t}, err
	}
	return slices.Sorted(maps.Keys(formats)), nil
}

// Reduction is a coll.Op, or a sum of inputs that each rank first multiplies.
type Reduction struct {
	coll.Op
	Premultiplied bool
}

const mulsum = "mulsum"

func (r Reduction) String() string {
	if r.Premultiplied {
		return mulsum
	}
	return r.Op.String()
}

// ParseOps reads the name of a reduction, or "all".
func ParseOps(name string) ([]Reduction, error) {
	all := []Reduction{{Op: coll.Sum}, {Op: coll.Prod}, {Op: coll.Min}, {Op: coll.Max}, {Op: coll.Avg}, {coll.Sum, true}}
	switch strings.ToLower(name) {
	case "all":
		return all, nil
	case mulsum:
		return all[len(all)-1:], nil
	}
	op, err := coll.ParseOp(name)
	if err != nil {
		return nil, fmt.Errorf("%w, %s", err, mulsum)
	}
	return []Reduction{{Op: op}}, nil
}

// ParseRoot reads a rank, or "all" as -1.
func ParseRoot(text string) (int, error) {
	if strings.EqualFold(text, "all") {
		return -1, nil
	}
	root, err := strconv.Atoi(text)
	if err != nil || root < 0 {
		return 0, fmt.Errorf("%q is neither a rank nor all", text)
	}
	return root, nil
}
