package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

const (
	// maxRequestBytes is the server's limit. It refuses more with the code of a full queue, which is retried.
	maxRequestBytes = 4 << 20
	// patience is how long a request is repeated while the server is away or overloaded.
	patience = 2 * time.Minute
)

// errAway means that patience ran out.
var errAway = errors.New("the server or a scorer is away or overloaded")

// refusal is a request's own fault.
type refusal struct{ error }

// session calls a server on behalf of one run. It is safe for concurrent use.
type session struct {
	Options
	run *identity
}

func newSession(options Options) (*session, error) {
	r, err := newIdentity(options.Server, options.Defaults)
	return &session{options, r}, err
}

// call returns a refusal, or wraps errAway, or else has an error that stops the job.
func call[Request proto.Message, Reply interface{ GetSystemFingerprint() string }](
	ctx context.Context, s *session, method func(context.Context, Request, ...grpc.CallOption) (Reply, error), request Request,
) (reply Reply, err error) {
	if proto.Size(request) > maxRequestBytes {
		return reply, refusal{fmt.Errorf("the request is over the server's limit of %d MiB", maxRequestBytes>>20)}
	}
	passes := func(err error) bool {
		return status.Code(err) == codes.Unavailable || status.Code(err) == codes.ResourceExhausted
	}
	reply, err = backoff.Retry(ctx, func() (Reply, error) {
		reply, err := method(ctx, request)
		if !passes(err) {
			err = backoff.Permanent(err)
		}
		return reply, err
	}, backoff.WithMaxElapsedTime(patience))
	switch failure := status.Convert(err); {
	case err == nil && reply.GetSystemFingerprint() != s.run.Fingerprint:
		return reply, fmt.Errorf("the server has changed during the run: its system_fingerprint was %s, and is now %s", s.run.Fingerprint, reply.GetSystemFingerprint())
	case err == nil || ctx.Err() != nil:
		return reply, ctx.Err()
	case passes(err):
		return reply, fmt.Errorf("%w: %s", errAway, failure.Message())
	case failure.Code() == codes.InvalidArgument || failure.Code() == codes.Internal:
		return reply, refusal{errors.New(failure.Message())}
	default:
		return reply, fmt.Errorf("%s (%s)", failure.Message(), failure.Code())
	}
}

// ask returns an error only for what is no fault of the line. With errAway it also has an answer.
func (s *session) ask(ctx context.Context, i item) (answer, error) {
	a := answer{run: s.run}
	id, request, err := i.request(s.Model, s.Defaults)
	if err != nil {
		err = refusal{err}
	} else {
		a.reply, err = call(ctx, s, s.Client.Predict, request)
	}
	if err != nil {
		a = answer{failure: fmt.Sprintf("line %d: %v", i.number, err)}
	}
	if errors.As(err, new(refusal)) {
		err = nil
	}
	a, unwritten := a.written(id, i)
	return a, cmp.Or(unwritten, err)
}
