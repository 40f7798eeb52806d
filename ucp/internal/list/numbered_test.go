package list

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestNumberedActsAsAMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var n Numbered[uint64]
		model := map[uint64]*uint64{}
		for _, pick := range rapid.SliceOf(rapid.Uint64Max(8)).Draw(t, "picks") {
			number := pick/3*recentSlots + pick%3 // three for each of three slots
			require.Same(t, model[number], n.Find(number))
			n.Remove(number)
			if model[number] == nil {
				model[number] = &number
				n.Add(number, &number)
			} else {
				delete(model, number)
			}
			require.Equal(t, len(model) == 0, n.Empty())
			require.ElementsMatch(t, slices.Collect(maps.Values(model)), slices.Collect(n.All()))
		}
		visits := 0
		for range n.All() {
			visits++
			for number := range model {
				n.Remove(number)
			}
		}
		require.Equal(t, min(len(model), 1), visits)
	})
}
