// Package nccl implements NCCL's calls on package coll.
package nccl

import (
	"context"
	"errors"
	"fmt"

	"github.com/weft/weft/coll"
	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/ucp"
)

// Result is ncclResult_t.
type Result int

const (
	success         Result = 0
	cudaError       Result = 1
	systemError     Result = 2
	invalidArgument Result = 4
	invalidUsage    Result = 5
	remoteError     Result = 6
	inProgress      Result = 7
)

// codedError is an error that carries its Result.
type codedError struct {
	error
	result Result
}

func (e *codedError) Unwrap() error { return e.error }

// ErrInProgress means that a call on a non-blocking communicator goes on in the background.
var ErrInProgress error = &codedError{errors.New("the call is in progress"), inProgress}

func badArgument(format string, args ...any) error {
	return &codedError{fmt.Errorf(format, args...), invalidArgument}
}

func badUsage(format string, args ...any) error {
	return &codedError{fmt.Errorf(format, args...), invalidUsage}
}

// CUDAFailure marks an error, if there is one, as the driver's.
func CUDAFailure(err error) error {
	if err == nil {
		return nil
	}
	return &codedError{err, cudaError}
}

// ResultOf returns the code that NCCL returns for the same fault.
func ResultOf(err error) Result {
	if err == nil {
		return success
	}
	if coded, ok := errors.AsType[*codedError](err); ok {
		return coded.result
	}
	switch _, isRankError := errors.AsType[*coll.RankError](err); {
	case errors.Is(err, coll.ErrMismatch):
		return invalidUsage
	case isRankError, errors.Is(err, ucp.ErrPeerLost):
		return remoteError
	case errors.Is(err, ucp.ErrUnsupported), errors.Is(err, ucp.ErrClosed), errors.Is(err, context.Canceled):
		return invalidUsage
	case errors.Is(err, accel.ErrStalled):
		return cudaError
	}
	return systemError
}
