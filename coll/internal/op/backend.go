package op

// Backend is one way to carry out collectives. For each call, the Comm runs the first of its
// backends that supports the call and does not decline it. One call runs at a time.
//
// A backend reports its error and the name of its algorithm in the step.Runner that it was
// created with.
type Backend interface {
	// Supports reports whether this rank should try the backend. It does not communicate, so
	// ranks may get different answers. The first step of the call detects that, and all ranks
	// then start the call again.
	Supports(k *Call) bool

	// Run returns true when the call has succeeded or failed. It returns false if the backend
	// declines the call, and has then changed no buffer.
	Run(k *Call) (ended bool)
}
