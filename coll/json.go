package coll

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/weft/weft/ucp"
)

// control is the set of messages that are off the fast path, and travel as JSON.
type control interface{ claim | outcome }

// sendJSON sends to all endpoints at once, so that a stuck one delays no other.
func sendJSON[M control](ctx context.Context, tag ucp.Tag, message M, to ...*ucp.Endpoint) error {
	encoded, err := json.Marshal(message)
	if err != nil {
		return err
	}
	requests := make([]ucp.Request, len(to))
	for i, endpoint := range to {
		requests[i] = endpoint.PostSend(tag, secretBuffer(encoded))
	}
	errs := make([]error, len(to))
	for i, request := range requests {
		_, errs[i] = request.Wait(ctx)
	}
	return errors.Join(errs...)
}

// recvJSON waits for a message of at most limit bytes. Once one has arrived, the
// end of ctx does not lose it.
func recvJSON[M control](ctx context.Context, tag ucp.Tag, from *ucp.Endpoint, limit int) (message M, err error) {
	arrived, err := from.Probe(ctx, tag, ucp.Exact)
	if err != nil {
		return message, err
	}
	if n := arrived.Len(); n > limit {
		arrived.Drop()
		return message, fmt.Errorf("a control message has %d bytes, more than %d", n, limit)
	}
	ctx, cancel := outlive(ctx)
	defer cancel()
	encoded := make([]byte, arrived.Len())
	if _, err := arrived.Recv(ctx, secretBuffer(encoded)); err != nil {
		return message, err
	}
	return message, json.Unmarshal(encoded, &message)
}

// outlive returns a context that ends answerTime after ctx does.
func outlive(ctx context.Context) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(answerTime, cancel) })
	return longer, func() { stop(); cancel() }
}
