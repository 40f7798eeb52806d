package alloctable

import (
	"slices"
	"sync"
	"sync/atomic"
)

// Event says that memory was allocated, or is about to be freed.
type Event struct {
	Range
	Origin   Origin
	Released bool
}

type subscriber struct {
	notify    func(Event)
	cancelled atomic.Bool
}

// subscribers.list is copied on each change, so that no subscriber is called under the lock.
var subscribers struct {
	sync.Mutex
	list []*subscriber
}

// Subscribe calls notify for each event, on the goroutine that causes it and with no lock held. A
// call that has started may still be running after cancel returns.
func Subscribe(notify func(Event)) (cancel func()) {
	s := &subscriber{notify: notify}
	subscribers.Lock()
	defer subscribers.Unlock()
	subscribers.list = append(slices.Clip(subscribers.list), s)
	return func() {
		s.cancelled.Store(true)
		subscribers.Lock()
		defer subscribers.Unlock()
		subscribers.list = slices.DeleteFunc(slices.Clone(subscribers.list), func(other *subscriber) bool { return other == s })
	}
}

// AnnounceRelease announces that memory which is not in the table is about to be freed.
func AnnounceRelease(r Range) { announce(Event{Range: r, Origin: Hinted, Released: true}) }

func announce(e Event) {
	subscribers.Lock()
	list := subscribers.list
	subscribers.Unlock()
	for _, s := range list {
		if !s.cancelled.Load() {
			s.notify(e)
		}
	}
}
