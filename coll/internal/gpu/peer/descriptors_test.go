package peer

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/accel"
)

func TestADescriptorIsReusedOnlyAfterItsLaunchOrItsGraph(t *testing.T) {
	var (
		d      descriptors
		w      = &watchdog{words: new(accel.PeerWords)}
		isGone bool
	)
	inGraph := descriptorUse{usage: usage{captured: true}, isGraphGone: func() bool { return isGone }}
	launched := descriptorUse{usage: usage{ticket: 1}}
	ofLaunch := d.take(nil, 3, launched, w)
	seen := map[uint16]bool{ofLaunch[0]: true, ofLaunch[1]: true, ofLaunch[2]: true}
	for range accel.PeerDescriptors - len(ofLaunch) {
		seen[d.take(nil, 1, inGraph, w)[0]] = true
	}
	require.Len(t, seen, accel.PeerDescriptors)
	assert.Nil(t, d.take(nil, 1, launched, w))

	w.words.Tickets[0].Ended.Store(1)
	assert.Nil(t, d.take(nil, 4, inGraph, w))
	assert.ElementsMatch(t, ofLaunch, d.take(nil, 3, inGraph, w))

	isGone = true
	assert.Len(t, d.take(nil, accel.PeerDescriptors, launched, w), accel.PeerDescriptors)
}

func TestCallsThatEndSoonNeedFewDescriptors(t *testing.T) {
	var d descriptors
	w := &watchdog{words: new(accel.PeerWords)}
	for ticket := uint32(1); ticket < 2*accel.PeerDescriptors; ticket++ {
		require.Len(t, d.take(nil, 1, descriptorUse{usage: usage{ticket: ticket}}, w), 1)
		w.words.Tickets[0].Ended.Store(ticket)
	}
	assert.Len(t, d.uses, descriptorsPerGrowth)
}
