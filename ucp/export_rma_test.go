package ucp

// Tracker stands for one scan of a long slice by WaitAny.
type Tracker = *tracker

// Tracker returns that of the last scan that found r.
func (r Request) Tracker() Tracker {
	r.r.w.lock()
	defer r.r.w.unlock()
	return r.r.tracker
}
