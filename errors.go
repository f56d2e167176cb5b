package bora

import (
	"context"
	"errors"

	"bora/internal/invalid"
	"bora/internal/predict"
	"bora/internal/registry"
	"bora/internal/registry/catalog"
)

// Every error of this package wraps one of these three, or the error of a context that has
// ended. Its message names the cause. The one exception is an error of Stream's callback,
// which is returned as it is.
var (
	// ErrInvalid means that a request, an option or a server's config is wrong.
	ErrInvalid = errors.New("invalid request")
	// ErrOverloaded means that the queue, or the room for adapters, is full. A retry may succeed.
	ErrOverloaded = predict.ErrOverloaded
	// ErrUnavailable means that the model could not be loaded or is closed, that its device or
	// a scorer has failed, or that a port could not be opened.
	ErrUnavailable = predict.ErrUnavailable
)

// markedError wraps a sentinel beside its cause. It keeps the cause's message, which is the more exact.
type markedError struct {
	error
	sentinel error
}

func (e *markedError) Unwrap() []error { return []error{e.error, e.sentinel} }

// mark gives an error from the packages below its sentinel. ctx is the failed call's.
func mark(ctx context.Context, err error) error {
	switch {
	case err == nil, errors.Is(err, ErrOverloaded), errors.Is(err, ErrUnavailable), errors.Is(err, ctx.Err()):
		return err
	case errors.As(err, new(*invalid.Error)), errors.As(err, new(*registry.OptionsError)),
		errors.Is(err, predict.ErrNoClassifier), errors.Is(err, predict.ErrNoGenerator):
		return &markedError{err, ErrInvalid}
	case errors.Is(err, catalog.ErrFull):
		return &markedError{err, ErrOverloaded}
	case ctx.Err() != nil:
		return &markedError{err, ctx.Err()}
	}
	return &markedError{err, ErrUnavailable}
}
