package ucp

// CallOption changes one transfer. Making and passing one does not allocate.
type CallOption struct {
	sync      bool
	notify    bool
	onStream  bool
	getOnly   bool // the sender may not write the buffer, which would stay busy if it were stopped
	notifyTag Tag
	stream    uintptr
	route     *Route
}

// Sync makes a send end only after the peer has matched it.
func Sync() CallOption { return CallOption{sync: true} }

// Notify has a put send the target an empty message with tag t, once its data has
// landed there.
func Notify(t Tag) CallOption { return CallOption{notify: true, notifyTag: t} }

// OnStream orders a transfer on a GPU stream: a CUstream or cudaStream_t, or HIP's.
// It touches its buffer only after the work that is queued there, and work queued
// after the call runs only when it has ended, for any reason. A Post form returns
// at once; its Wait gives the result. Until it has ended, a call that waits for the
// whole GPU, such as cudaFree, stalls the driver, and cancels it after three seconds.
//
// A default stream is that of the calling thread's current context. If the thread has none,
// or the buffer is device memory of another GPU, it is that of the buffer's GPU, or else of GPU 0.
//
// Transfers on one stream run one after another, unless Worker.Together posts them.
func OnStream(s uintptr) CallOption { return CallOption{onStream: true, stream: s} }

// ReportRoute has a transfer that succeeds store in r how it travelled.
func ReportRoute(r *Route) CallOption { return CallOption{route: r} }

func (o *CallOption) merge(opts []CallOption) {
	for _, opt := range opts {
		o.sync = o.sync || opt.sync
		o.getOnly = o.getOnly || opt.getOnly
		if opt.notify {
			o.notify, o.notifyTag = true, opt.notifyTag
		}
		if opt.onStream {
			o.onStream, o.stream = true, opt.stream
		}
		if opt.route != nil {
			o.route = opt.route
		}
	}
}
