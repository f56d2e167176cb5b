//go:build cuda || emulated

package cuda

// #include "step.h"
import "C"

import (
	"errors"
	"fmt"
	"unsafe"

	"bora/internal/device"
	"bora/kernels/cuda/internal/step"
)

// flight is the host's side of one submitted step. The device needs only one
// copy of a step and of its results, because the stream orders their transfers.
type flight struct {
	// pinned holds the packed step and then its results.
	pinned
	packed  []byte
	results []step.Result
	// topCounts has an element for each output that samples.
	topCounts []int
}

func (f *flight) open(packedBytes, outputs int) error {
	if err := f.pinned.open(packedBytes + max(outputs, 1)*C.sizeof_bora_result); err != nil {
		return err
	}
	f.packed = f.bytes[:packedBytes]
	f.results = unsafe.Slice((*step.Result)(addressOf(f.bytes[packedBytes:])), outputs)
	f.topCounts = make([]int, 0, outputs)
	return nil
}

func (r *runner) Submit(batch *device.Batch) error {
	switch {
	case r.packer == nil:
		return errors.New("a step is submitted before AllocatePages")
	case r.submitted-r.waited == device.MaxInFlight:
		return fmt.Errorf("%d steps are in flight already", device.MaxInFlight)
	}
	f := &r.flights[r.submitted%device.MaxInFlight]
	packed, err := r.packer.Pack(f.packed, batch)
	if err != nil {
		return fmt.Errorf("invalid batch: %w", err)
	}
	f.topCounts = f.topCounts[:0]
	if r.shape.Vocabulary > 0 {
		for i := range batch.Outputs {
			f.topCounts = append(f.topCounts, min(int(batch.Outputs[i].TopLogprobs), r.shape.Vocabulary))
		}
	}
	if err := r.enqueue(f, packed); err != nil {
		return err
	}
	r.submitted++
	return nil
}

func (r *runner) enqueue(f *flight, packed step.Packed) error {
	stream := r.gpu.stream
	if err := r.gpu.enter(); err != nil {
		return err
	}
	status := C.bora_upload(unsafe.Pointer(r.view.header), addressOf(f.packed), C.int64_t(packed.Bytes), stream)
	if err := check("uploading a step", status); err != nil {
		return err
	}
	if err := check("beginning a step", C.bora_begin_step(r.view, C.int(packed.Copies), C.int(packed.Rows), stream)); err != nil {
		return err
	}
	if err := r.enqueueForward(packed); err != nil {
		return err
	}
	if results := asBytes(f.results[:len(f.topCounts)]); len(results) > 0 {
		status := C.bora_download(addressOf(results), unsafe.Pointer(r.view.results), C.int64_t(len(results)), stream)
		if err := check("downloading a step's samples", status); err != nil {
			return err
		}
	}
	return f.release(stream)
}

func (r *runner) enqueueForward(packed step.Packed) error {
	if bucket := int(packed.Rows-1) / graphBucket; packed.Decodes && bucket < len(r.graphs) {
		return check("replaying a graph", C.bora_replay(r.graphs[bucket], r.gpu.stream))
	}
	r.pass = pass{runner: r, counts: packed.Header}
	r.forward(&r.pass)
	return r.pass.err
}

func (r *runner) Wait() ([]device.Sample, error) {
	if r.waited == r.submitted {
		return nil, errors.New("no step is in flight")
	}
	f := &r.flights[r.waited%device.MaxInFlight]
	r.waited++
	if err := f.await(); err != nil {
		return nil, err
	}
	r.samples = r.samples[:0]
	for i, count := range f.topCounts {
		result := &f.results[i]
		r.samples = append(r.samples, device.Sample{TokenLogprob: result.Chosen, Top: result.Top[:count:count]})
	}
	return r.samples, nil
}
