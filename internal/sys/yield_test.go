package sys

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAYieldIsJudgedAgainstTheShortest(t *testing.T) {
	for _, c := range []struct {
		first, then time.Duration // in nanoseconds
		ranOthers   bool
	}{{250, 900, false}, {250, 1600, true}, {1300, 2100, false}, {1300, 4500, true}, {4500, 4500, true}, {4500, 1300, false}} {
		var shortest atomic.Int64
		ranOthers(&shortest, c.first)
		assert.Equal(t, c.ranOthers, ranOthers(&shortest, c.then), c)
	}
}
