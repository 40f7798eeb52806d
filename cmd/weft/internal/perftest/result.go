package perftest

import (
	"strings"

	"github.com/weft/weft/ucp"
)

// result is one row of output. Only a final result has a route and counts.
type result struct {
	timing
	spec        Spec
	test        test
	final       bool
	route       ucp.Route
	dataErrors  dataErrors // on both sides, warm-up included
	allocations uint64     // on both sides
}

func (r result) messagesPerIteration() float64 {
	if r.test.shape == pingPong {
		return 2
	}
	return 1
}

// microseconds turns the nanoseconds of an iteration into the time of a message.
func (r result) microseconds(iteration float64) float64 {
	return iteration / 1e3 / r.messagesPerIteration()
}

func (r result) latency(over span) float64   { return r.microseconds(over.each()) }
func (r result) latencyAt(p float64) float64 { return r.microseconds(r.percentile(p)) }
func (r result) messageRate(over span) float64 {
	return float64(r.spec.Threads) * 1e6 / r.latency(over)
}
func (r result) bytesPerSecond(over span) float64 { return float64(r.spec.Size) * r.messageRate(over) }
func (r result) transports() string               { return strings.Join(r.route.Transports, ",") }

func (r result) allocationsPerMessage() float64 {
	return float64(r.allocations) / float64(r.overall.iterations) / float64(r.spec.Threads) / r.messagesPerIteration()
}
