package doctor

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/weft/weft/ucs/memtype"
)

// trial is a checked transfer over one transport. Its two sides are processes of
// their own, so that a driver that hangs or crashes is a finding like any other.
type trial struct {
	Transport string
	Carrier   string // of the messages, if Transport has none
	Direct    bool   // it counts only if it reaches the buffers itself
	Alone     bool   // one worker talks to itself
	Encrypt   bool
	Memory    memtype.Type
	GPUs      [2]int
	Ports     []string // of RDMA devices

	Side    int
	Address string // of side 0, for side 1; a secret, so it travels on pipes
}

func (t trial) String() string {
	if t.Memory != memtype.Host {
		return fmt.Sprintf("%s %s:%d-%d", t.Transport, t.Memory, t.GPUs[0], t.GPUs[1])
	}
	name := strings.TrimSpace(t.Transport + " " + strings.Join(t.Ports, ","))
	if t.Direct && t.Carrier == "" {
		name += " one-sided"
	}
	return name
}

// outcome is a line that a side prints. Side 0 first prints one with its Address.
type outcome struct {
	Address   string
	Protocols []string // those that used the transport
	WhyNot    string   // if there is none
	Failure   string
}

func (m *machine) run(ctx context.Context, t trial) outcome {
	ctx, cancel := context.WithTimeoutCause(ctx, m.Timeout, fmt.Errorf("%w after %s", errNoAnswer, m.Timeout))
	defer cancel()
	first := m.startSide(ctx, t)
	hello := <-first
	if hello.Address == "" {
		return hello
	}
	t.Side, t.Address = 1, hello.Address
	second := m.startSide(ctx, t)

	// The first failure is the cause, and the other side may never hear of it.
	var all outcome
	for range 2 {
		var o outcome
		select {
		case o = <-first:
		case o = <-second:
		}
		if o.Failure != "" {
			return o
		}
		all.Protocols, all.WhyNot = append(all.Protocols, o.Protocols...), cmp.Or(all.WhyNot, o.WhyNot)
	}
	slices.Sort(all.Protocols)
	all.Protocols = slices.Compact(all.Protocols)
	return all
}

// startSide returns what a side prints. The last line comes once it has exited, so
// that it holds no GPU when the next trial starts, or when ctx ends.
func (m *machine) startSide(ctx context.Context, t trial) <-chan outcome {
	lines := make(chan outcome, 3)
	stop := context.AfterFunc(ctx, func() { lines <- outcome{Failure: context.Cause(ctx).Error()} })
	go func() {
		last, err := m.runSide(ctx, t, lines)
		if err != nil {
			last = outcome{Failure: "a process of the transfer failed: " + err.Error()}
		}
		if stop() {
			lines <- last
		}
	}()
	return lines
}

func (m *machine) runSide(ctx context.Context, t trial, hello chan<- outcome) (last outcome, _ error) {
	program, err := os.Executable()
	if err != nil {
		return last, err
	}
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, m.SideArgs...)
	cmd.Stderr, cmd.WaitDelay = &stderr, time.Second
	stdin, err := cmd.StdinPipe() // it stays open: a side exits when it closes
	if err != nil {
		return last, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return last, err
	}
	if err := cmd.Start(); err != nil {
		return last, err
	}
	_ = json.NewEncoder(stdin).Encode(t) // if it has died, Wait says how
	for decoder := json.NewDecoder(stdout); ; {
		last = outcome{}
		err = decoder.Decode(&last)
		if err != nil || last.Address == "" {
			break
		}
		hello <- last
	}
	_, _ = io.Copy(io.Discard, stdout)
	if err = cmp.Or(cmd.Wait(), err); err != nil {
		firstLine, _, _ := strings.Cut(stderr.String(), "\n")
		return last, fmt.Errorf("%w: %s", err, firstLine)
	}
	return last, nil
}
