package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/pflag"

	"github.com/weft/weft/cmd/weft/internal/perftest"
	"github.com/weft/weft/internal/settings"
)

// caseFlags are those that describe a test. A line of a batch file takes them too.
type caseFlags struct {
	spec                          perftest.Spec
	sizes, stride, layout, memory string
	iterations, warmup            int
	time                          time.Duration
	hasIterations, hasWarmup      bool
}

var defaultCase = caseFlags{
	spec:  perftest.Spec{Test: "tag_lat", Allocator: perftest.Heap, Threads: 1},
	sizes: "8", stride: "0", memory: "host", time: 300 * time.Millisecond,
}

// define adds the flags, with f's present values as their defaults.
func (f *caseFlags) define(flags *pflag.FlagSet) {
	spec := &f.spec
	flags.StringVarP(&spec.Test, "test", "t", spec.Test, "test to run")
	flags.StringVarP(&spec.Transport, "transport", "x", spec.Transport, "transport, for the tests that run straight on one")
	flags.StringVarP(&f.sizes, "size", "s", f.sizes, "message size (64K), sweep (8..64M doubles, 8..64M*4 quadruples) or scatter list (16,48,4K:100)")
	flags.StringVarP(&f.layout, "layout", "D", f.layout, "contig (default) or iov, or send,recv; with -x, short (default), bcopy or zcopy")
	flags.StringVarP(&f.stride, "stride", "i", f.stride, "bytes from the start of a piece to that of the next; 0 packs them")
	flags.IntVarP(&spec.Header, "header", "H", spec.Header, "bytes of an active message's header, beyond its size")
	flags.IntVarP(&f.iterations, "iterations", "n", f.iterations, "iterations to measure (default: as many as take --time)")
	flags.IntVarP(&f.warmup, "warmup", "w", f.warmup, "iterations before measuring (default: as many as take a third of --time)")
	flags.DurationVar(&f.time, "time", f.time, "how long to measure each size, without -n")
	flags.StringVarP(&f.memory, "memory", "m", f.memory, "memory type, or send,recv: host, cuda, cuda-managed, rocm or rocm-managed")
	flags.StringVar((*string)(&spec.Allocator), "alloc", string(spec.Allocator), "source of buffers: heap, weft (ucm.Alloc), or for -m cuda vmm, pool or default-pool")
	flags.IntVarP(&spec.Window, "window", "O", spec.Window, "operations outstanding (default: 32 for bandwidth, otherwise 1)")
	flags.IntVarP(&spec.Threads, "threads", "T", spec.Threads, "goroutines on each side's worker")
	flags.BoolVarP(&spec.Wildcard, "wildcard", "C", spec.Wildcard, "receive with a wildcard tag")
	flags.BoolVarP(&spec.Unexpected, "unexpected", "U", spec.Unexpected, "probe for each message before receiving it")
	flags.BoolVar(&spec.Check, "check", spec.Check, "verify every byte of every message")
	flags.BoolVar(&spec.Touch, "touch", spec.Touch, "the sender rewrites and the receiver reads every message")
}

// noteCounts remembers which of -n and -w the parsed flags gave.
func (f *caseFlags) noteCounts(flags *pflag.FlagSet) {
	f.hasIterations = f.hasIterations || flags.Changed("iterations")
	f.hasWarmup = f.hasWarmup || flags.Changed("warmup")
}

func (f *caseFlags) toCase(name string) (c perftest.Case, err error) {
	c = perftest.Case{Name: name, Spec: f.spec, Iterations: perftest.Auto, Warmup: perftest.Auto, Time: f.time}
	if c.Sizes, c.Spec.Scatter, err = perftest.ParseSizes(f.sizes); err != nil {
		return c, fmt.Errorf("-s: %w", err)
	}
	if c.Spec.Stride, err = settings.ParseBytes(f.stride); err != nil {
		return c, fmt.Errorf("-i: %w", err)
	}
	if c.Spec.SendMemory, c.Spec.RecvMemory, err = perftest.ParseMemory(f.memory); err != nil {
		return c, fmt.Errorf("-m: %w", err)
	}
	c.Spec.SendLayout, c.Spec.RecvLayout = perftest.ParseLayouts(f.layout)
	if f.iterations < 0 || f.warmup < 0 {
		return c, errors.New("-n and -w cannot be negative")
	}
	if f.hasIterations {
		c.Iterations = f.iterations
	}
	if f.hasWarmup {
		c.Warmup = f.warmup
	}
	return c, c.Validate()
}

// readBatch returns a case for each line of a file: a name, and then flags that
// take the place of f's.
func (f *caseFlags) readBatch(path string) (cases []perftest.Case, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("-b: %w", err)
	}
	if data, err = settings.DecodeText(data); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	// Files that were concatenated may have a byte-order mark each.
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "").Replace(string(data))
	number := 0
	for line := range strings.Lines(text) {
		number++
		line, _, _ = strings.Cut(line, "#")
		if !utf8.ValidString(line) {
			return nil, fmt.Errorf("%s:%d: the line is not UTF-8 text", path, number)
		}
		if strings.ContainsFunc(line, func(r rune) bool { return unicode.IsControl(r) && !unicode.IsSpace(r) }) {
			return nil, fmt.Errorf("%s:%d: %q has a control character, such as a terminal's colour code", path, number, strings.TrimSpace(line))
		}
		if words := strings.Fields(line); len(words) > 0 {
			c, err := f.parseLine(words[0], words[1:])
			if err != nil {
				return nil, fmt.Errorf("%s:%d: %w", path, number, err)
			}
			cases = append(cases, c)
		}
	}
	if len(cases) == 0 {
		return nil, fmt.Errorf("-b: %s has no tests", path)
	}
	return cases, nil
}

func (f *caseFlags) parseLine(name string, args []string) (perftest.Case, error) {
	if strings.HasPrefix(name, "-") {
		return perftest.Case{}, fmt.Errorf("a line starts with a name for its test, not with %s", name)
	}
	line, flags := *f, pflag.NewFlagSet(name, pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	line.define(flags)
	if err := flags.Parse(args); err != nil {
		return perftest.Case{}, err
	}
	if flags.NArg() > 0 {
		return perftest.Case{}, fmt.Errorf("unexpected word %q", flags.Arg(0))
	}
	line.noteCounts(flags)
	return line.toCase(name)
}
