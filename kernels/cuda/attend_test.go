//go:build cuda || emulated

package cuda

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/x448/float16"

	"bora/internal/device"
)

// attendAs runs a prompt through Attend with both tensors in one type, whose elements are T.
func attendAs[T float32 | uint16](t *testing.T, a device.Attention, dtype device.DType, input []T) []T {
	t.Helper()
	g, width := openGPU(t, Options{NoGraphs: true}), (a.Heads+2*a.KVHeads)*a.HeadDim
	rows := len(input) / width
	r := must(g.NewRunner(device.Plan{MaxRows: rows, MaxContext: rows, Attention: a}))
	defer func() { succeed(t, r.Close()) }()
	qkv, dst := must(r.NewTensor(device.PerToken, width)).(*tensor), must(r.NewTensor(device.PerToken, a.Heads*a.HeadDim)).(*tensor)
	qkv.dtype, dst.dtype = dtype, dtype
	succeed(t, r.Prepare(func(ops device.Ops) { ops.Attend(dst, qkv, 0) }))
	succeed(t, r.AllocatePages(rows/device.PageTokens))
	succeed(t, g.upload(qkv.memory, asBytes(input)))
	span := device.Span{Rows: int32(rows), Pages: countTo(int32(rows / device.PageTokens))}
	succeed(t, r.Submit(&device.Batch{Tokens: make([]int32, rows), Groups: []device.Group{{Spans: []device.Span{span}}}}))
	must(r.Wait())
	result := make([]T, rows*dst.width)
	succeed(t, g.download(asBytes(result), dst.memory))
	return result
}

func TestAttendInSixteenBitsOnlyRoundsItsResult(t *testing.T) {
	// The first tile of rows is stored directly, and the second is split and merged.
	const rows, headDim = 96, 64
	input, random := make([]float32, rows*3*headDim), rand.New(rand.NewPCG(1, 2))
	for i := range input {
		// Exact in every type.
		input[i] = float32(random.IntN(256)-128) / 64
	}
	for _, kv := range []device.KVPrecision{device.KV16, device.KVInt8} {
		a := device.Attention{Layers: 1, Heads: 1, KVHeads: 1, HeadDim: headDim, Scale: 0.125, KV: kv}
		want := attendAs(t, a, device.F32, input)
		for dtype, round := range map[device.DType]func(float32) uint16{
			device.F16: func(value float32) uint16 { return float16.Fromfloat32(value).Bits() },
			device.BF16: func(value float32) uint16 {
				bits := math.Float32bits(value)
				return uint16((bits + 0x7fff + bits>>16&1) >> 16)
			},
		} {
			rounded := func(values []float32) (narrow []uint16) {
				for _, value := range values {
					narrow = append(narrow, round(value))
				}
				return narrow
			}
			if !slices.Equal(attendAs(t, a, dtype, rounded(input)), rounded(want)) {
				t.Errorf("--kv-cache %s, type %v: the result is not that of float32, rounded", kv, dtype)
			}
		}
	}
}

// Weights may pass 1 before their base is raised, and over int8 pages they carry the values' scales.
func TestLargeValuesBehindRisingScoresDoNotOverflow(t *testing.T) {
	const rows, headDim, value = 64, 64, 30000
	var input []float32
	for row := range rows {
		// Each page's scores are 2 above those of the page before.
		query, key := float32(1), float32(row/device.PageTokens)/4
		for _, element := range []float32{query, key, value} {
			input = append(input, slices.Repeat([]float32{element}, headDim)...)
		}
	}
	for _, kv := range []device.KVPrecision{device.KV16, device.KVInt8} {
		a := device.Attention{Layers: 1, Heads: 1, KVHeads: 1, HeadDim: headDim, Scale: 0.125, KV: kv}
		for i, got := range attendAs(t, a, device.F32, input) {
			if !(math.Abs(float64(got)/value-1) < 1e-3) {
				t.Fatalf("--kv-cache %s: row %d has %g, though every value is %d", kv, i/headDim, got, value)
			}
		}
	}
}
