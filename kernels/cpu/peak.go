package cpu

/*
#include "cpu.h"

static double run_peak(const Path* path, Pool* pool, int kind, const uint8_t* memory, size_t bytes) {
  return path->run_peak(pool, kind, memory, bytes);
}
*/
import "C"

// peakKind is something that the machine can do only so fast.
type peakKind int

const (
	peakFloat  peakKind = C.PEAK_FLOAT
	peakInt16  peakKind = C.PEAK_INT16
	peakInt8   peakKind = C.PEAK_INT8
	peakInt4   peakKind = C.PEAK_INT4
	peakMemory peakKind = C.PEAK_MEMORY
)

// runPeak runs one of peak.h's loops on all threads, for the benchmarks, and
// returns the number of multiply-adds done or of bytes read.
func (p *processor) runPeak(kind peakKind, memory []byte) float64 {
	return float64(C.run_peak(p.kernels, p.pool, C.int(kind), first[C.uint8_t](memory), C.size_t(len(memory))))
}
