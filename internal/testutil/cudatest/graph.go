//go:build cgo

package cudatest

import (
	"runtime"
	"sync"
	"unsafe"
)

// Graph is an executable graph. It is destroyed when the test ends, or by Destroy.
type Graph struct {
	executable uintptr
	Destroy    func()
}

// Capture calls body while the stream captures a graph. It uses the global capture mode, as PyTorch does.
func (s Stream) Capture(body func()) Graph {
	const global = 0
	runtime.LockOSThread() // the capture must end on the thread that has begun it
	defer runtime.UnlockOSThread()
	c := s.context
	c.call("cuStreamBeginCapture_v2", s.Handle, global)
	body()
	var graph, executable uintptr
	c.call("cuStreamEndCapture", s.Handle, uintptr(unsafe.Pointer(&graph)))
	c.call("cuGraphInstantiateWithFlags", uintptr(unsafe.Pointer(&executable)), graph, 0)
	c.call("cuGraphDestroy", graph)
	destroy := sync.OnceFunc(func() { c.call("cuGraphExecDestroy", executable) })
	c.t.Cleanup(destroy)
	return Graph{executable, destroy}
}

// Launch queues a graph.
func (s Stream) Launch(g Graph) { s.context.call("cuGraphLaunch", g.executable, s.Handle) }

// WaitFor makes the stream wait for what is queued on another. If that is capturing, this stream joins the capture.
func (s Stream) WaitFor(other Stream) {
	const disableTiming = 2
	var event uintptr
	s.context.call("cuEventCreate", uintptr(unsafe.Pointer(&event)), disableTiming)
	other.context.call("cuEventRecord", event, other.Handle)
	s.context.call("cuStreamWaitEvent", s.Handle, event, 0)
	s.context.call("cuEventDestroy_v2", event)
}
