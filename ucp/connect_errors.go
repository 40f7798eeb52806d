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

// wireUpContext bounds one wire-up by the connect timeout and the worker's life.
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

// ownError is a failure to connect in which the peer has no part.
type ownError struct{ error }

func (e ownError) Unwrap() error { return e.error }

// wireUpError gives a failure to connect its sentinel. ctx is from wireUpContext.
func wireUpError(ctx context.Context, err error) error {
	if deadline, _ := ctx.Deadline(); !time.Now().Before(deadline) {
		<-ctx.Done() // package net keeps the deadline by a timer of its own, which may be first
	}
	switch _, own := errors.AsType[ownError](err); {
	case own, errors.Is(err, ErrClosed), errors.Is(err, ErrUnsupported):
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
