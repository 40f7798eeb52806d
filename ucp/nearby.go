package ucp

import "context"

// Nearby reports whether a Unix socket of the worker at address a answers here, in this
// network namespace or in WEFT_SOCKET_DIR. It sends nothing over a network and makes no
// endpoint, so it is cheap to ask of many workers. It proves nothing about the peer:
// [Endpoint.Peer] does. A worker without shared memory has no such socket.
func (w *Worker) Nearby(ctx context.Context, a Address) bool {
	target, err := a.parse()
	if err != nil {
		return false
	}
	conn, err := w.network.Dial(ctx, target.Secret.ID().SocketName())
	if err != nil {
		return false
	}
	_ = conn.Close() // nothing was written
	return true
}
