package metrics

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weft/weft/internal/diag/commlog"
)

var collectiveRunning = newFamily(gauge, "weft_collective_running_seconds", "Age of the oldest collective that has not ended, or 0.")

// collectives holds the metrics of collectives. There is one for the process, like ucp's counters.
type collectives struct {
	durations *prometheus.HistogramVec
	failures  *prometheus.CounterVec
	// cache lets observe find a series without hashing its labels. It is copied on write.
	cache atomic.Pointer[[]series]
}

type series struct {
	op, algorithm string
	prometheus.Observer
}

var watchCollectives = sync.OnceValue(func() *collectives {
	c := &collectives{
		durations: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "weft_collective_duration_seconds", Help: "Time that this rank spent in collectives that succeeded.",
			Buckets: prometheus.ExponentialBuckets(1e-6, 4, 14), // to 67 s
		}, []string{"op", "algorithm"}),
		failures: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "weft_collective_failures_total", Help: "Collectives that failed on this rank.",
		}, []string{"op"}),
	}
	c.cache.Store(new([]series))
	commlog.Watch(c.observe)
	return c
})

func (c *collectives) observe(e commlog.Event) {
	if e.Err != nil {
		c.failures.WithLabelValues(e.Op).Inc()
		return
	}
	cached := c.cache.Load()
	for i := range *cached {
		if s := &(*cached)[i]; s.op == e.Op && s.algorithm == e.Algorithm {
			s.Observe(e.Duration.Seconds())
			return
		}
	}
	s := series{e.Op, e.Algorithm, c.durations.WithLabelValues(e.Op, e.Algorithm)}
	s.Observe(e.Duration.Seconds())
	c.cache.CompareAndSwap(cached, new(append(slices.Clip(*cached), s))) // if another goroutine changed the cache, a later call adds s
}

func (c *collectives) describe(to chan<- *prometheus.Desc) {
	c.durations.Describe(to)
	c.failures.Describe(to)
}

func (c *collectives) collect(to chan<- prometheus.Metric) {
	c.durations.Collect(to)
	c.failures.Collect(to)
	var oldest time.Duration
	for _, l := range commlog.Logs() {
		oldest = max(oldest, l.Running())
	}
	collectiveRunning.send(to, oldest.Seconds())
}
