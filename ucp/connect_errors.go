package ucp

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/weft/weft/internal/settings"
	"github.com/weft/weft/internal/wireup"
)

// wireUpContext returns the context for one wire-up, which ends at the connect timeout or when the
// worker closes.
func (w *Worker) wireUpContext(parent context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	stop := context.AfterFunc(w.closeCtx, func() { cancel(errWorkerClosed) })
	timeout := w.settings.ConnectTimeout
	ctx, cancelTimeout := context.WithTimeoutCause(ctx, timeout,
		fmt.Errorf("%w: no answer within %s (%s)", ErrPeerLost, timeout, settings.ConnectTimeout))
	return ctx, func() {
		stop()
		cancelTimeout()
		cancel(nil)
	}
}

// localError is a failure to connect that the peer did not cause.
type localError struct{ error }

func (e localError) Unwrap() error { return e.error }

// wireUpError wraps a failure to connect in the matching sentinel error. ctx is from wireUpContext.
func wireUpError(ctx context.Context, err error) error {
	if deadline, _ := ctx.Deadline(); !time.Now().Before(deadline) {
		<-ctx.Done() // package net has its own timer for the deadline, which may fire first
	}
	switch _, local := errors.AsType[localError](err); {
	case local, errors.Is(err, ErrClosed), errors.Is(err, ErrUnsupported):
		return err
	case wireup.OutOfDescriptors(err):
		return fmt.Errorf("%w (ulimit -n)", err)
	case errors.Is(err, wireup.ErrUnauthorized):
		return fmt.Errorf("%w: %w", ErrAuth, err)
	case errors.Is(err, wireup.ErrIncompatible):
		return fmt.Errorf("%w: %w", ErrUnsupported, err)
	case errors.Is(context.Cause(ctx), ErrClosed):
		return errWorkerClosed
	case ctx.Err() != nil:
		return fmt.Errorf("%w: %s", contextError(ctx), err.Error())
	case errors.Is(err, io.EOF):
		return fmt.Errorf("%w: it hung up: %s", ErrPeerLost, err.Error())
	}
	return fmt.Errorf("%w: %w", ErrPeerLost, err)
}
