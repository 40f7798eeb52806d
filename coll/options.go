package coll

import (
	"strconv"
	"time"

	"github.com/weft/weft/internal/settings"
	"github.com/weft/weft/ucp"
)

// JoinOption changes how Join finds the other ranks. It takes the place of the
// variable that it names.
type JoinOption func(*joinConfig)

type joinConfig struct {
	overrides    map[string]string // by the name of the setting
	worker       []ucp.Option
	id           *ID
	local        bool // the ranks meet on this host, whatever the environment says
	revision     revision
	postPatience time.Duration
	sizesFor     func(ranks int) sizes
	host         func(rank int) string // lets a test name the hosts; "" has wire-up find them
	affinity     func() string
}

func newJoinConfig(opts []JoinOption) joinConfig {
	config := joinConfig{
		overrides: map[string]string{}, revision: latestRevision, postPatience: postPatience,
		sizesFor: defaultSizes, host: func(int) string { return "" }, affinity: affinityMask,
	}
	for _, opt := range opts {
		opt(&config)
	}
	return config
}

// WithRank states this member's rank, and the number of ranks (WEFT_RANK, WEFT_SIZE).
func WithRank(rank, size int) JoinOption {
	return func(c *joinConfig) {
		c.overrides[settings.Rank], c.overrides[settings.Size] = strconv.Itoa(rank), strconv.Itoa(size)
	}
}

// WithJob states the name that the ranks share (WEFT_JOB). Joins that run at the
// same time need different names.
func WithJob(name string) JoinOption {
	return func(c *joinConfig) { c.overrides[settings.Job] = name }
}

// WithRoot states the host:port where rank 0 meets the others (WEFT_ROOT).
func WithRoot(hostport string) JoinOption {
	return func(c *joinConfig) { c.overrides[settings.Root], c.local = hostport, false }
}

// WithWorkerOptions configures the worker that the Comm makes for itself.
func WithWorkerOptions(opts ...ucp.Option) JoinOption {
	return func(c *joinConfig) { c.worker = append(c.worker, opts...) }
}

// WithAlgorithm forces an algorithm on every call that it can serve (WEFT_ALGO).
func WithAlgorithm(name string) JoinOption {
	return func(c *joinConfig) { c.overrides[settings.Algorithm] = name }
}

func onThisHost(c *joinConfig) { c.local = true }
