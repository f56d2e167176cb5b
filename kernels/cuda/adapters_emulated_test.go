//go:build emulated && !cuda

package cuda

import (
	"slices"
	"testing"
	"unsafe"

	"bora/internal/device"
	"bora/internal/device/conformance/conformancetest"
	"bora/internal/model"
	"bora/internal/testkit/testmodel"
	"bora/kernels/cuda/internal/emulation"
	"bora/kernels/cuda/internal/step"
	"bora/quant"
	"bora/sampler"
)

func TestAdaptersWithoutGraphs(t *testing.T) {
	openGPU(t, Options{})
	conformancetest.Run(t, func() (device.Device, error) { return open(Options{NoGraphs: true}) }, checksNamed(t, "adapters/s0/qkv", "adapters/none/swiglu"))
}

func TestShrinkingSharesMemorySoundly(t *testing.T) {
	check := checksNamed(t, "adapters/q4/long-k")[0]
	g := openGPU(t, Options{})
	if counters := emulation.Count("shrink", func() { succeed(t, check.Run(g)) }); counters.SharedRequests == 0 || counters.BankConflicts != 0 {
		t.Errorf("want shared requests and no conflicts: %+v", counters)
	}
	emulation.Plant("shrink", emulation.DropBarrier, 0, func() { expectError(t, check.Run(openGPU(t, Options{})), "shared byte") })
}

// adaptable is a small model, whose slots hold one adapter.
type adaptable struct {
	*model.Model
	t       *testing.T
	adapter *model.Adapter
}

func newAdaptable(t *testing.T, slots int) adaptable {
	source := must(model.Open(t.Context(), testmodel.Fixture("sliding-window"), model.OpenOptions{}))
	t.Cleanup(func() { source.Close() })
	a := adaptable{t: t, adapter: must(source.OpenAdapter(t.Context(), testmodel.Fixture("lora-unmerged"), model.AdapterOptions{}))}
	a.Model = must(model.Load(t.Context(), openGPU(t, Options{}), source, model.LoadOptions{
		MaxRows: 8, MaxOutputs: 8, MaxContext: 16, Adapters: device.AdapterSlots{Count: slots, MaxRank: a.adapter.Rank},
	}))
	t.Cleanup(func() { succeed(t, a.Runner.Close()) })
	succeed(t, a.Runner.AllocatePages(8))
	for slot := range slots {
		succeed(t, a.SetAdapter(slot+1, a.adapter))
	}
	succeed(t, a.Runner.(*runner).gpu.synchronize())
	return a
}

// submit starts a sequence for each of the adapters.
func (a adaptable) submit(adapters ...int32) {
	batch := &device.Batch{Tokens: countTo(int32(len(adapters)))}
	for row, adapter := range adapters {
		batch.Groups = append(batch.Groups, device.Group{Spans: []device.Span{{Rows: 1, Pages: []int32{int32(row)}}}, Adapter: adapter})
		batch.Outputs = append(batch.Outputs, device.Output{Row: int32(row), Params: new(sampler.Neutral())})
	}
	succeed(a.t, a.Runner.Submit(batch))
}

func (a adaptable) count(kernel string, adapters ...int32) emulation.Counters {
	return emulation.Count(kernel, func() {
		a.submit(adapters...)
		must(a.Runner.Wait())
	})
}

func TestOnlyStepsWithAdaptersPayForThem(t *testing.T) {
	plain := newAdaptable(t, 0).count("", 0, 0, 0)
	a := newAdaptable(t, 2)
	if base := a.count("", 0, 0, 0); base != plain {
		t.Errorf("a step of the base does %+v, and without slots %+v", base, plain)
	}
	// Each of two layers' four products gains an input, a shrinking and an expansion.
	if mixed := a.count("", 1, 0, 2); mixed.Launches != plain.Launches+2*4*3 || mixed.GraphLaunches != 1 || mixed.Allocations != 0 {
		t.Errorf("a mixed step does %+v, and one of the base %+v", mixed, plain)
	}
}

// adaptedGateUp is a layer with 16-bit results, of the kind that an adapter costs most.
type adaptedGateUp struct {
	loadedLayer
	t    *testing.T
	rows int
}

func newAdaptedGateUp(t *testing.T, g *gpu, rows, channels, cols int) adaptedGateUp {
	const rank = 8
	r := must(g.NewRunner(device.Plan{
		MaxRows: rows, MaxContext: rows, Attention: device.Attention{Layers: 1, Heads: 1, KVHeads: 1, HeadDim: 64},
		Adapters: device.AdapterSlots{Count: 1, MaxRank: rank},
	}))
	t.Cleanup(func() { r.Close() })
	spec := device.LinearSpec{Floats: syntheticFloats(channels, cols, 1), Profile: quant.S0, Activation: device.SwiGLU, Adaptable: []int{channels / 2, channels / 2}}
	l := loadedLayer{must(r.LoadLinear(spec)).(*linear), must(r.NewTensor(device.PerToken, cols)), must(r.NewTensor(device.PerToken, channels/2))}
	l.dst.(*tensor).dtype = device.BF16
	succeed(t, r.Prepare(func(ops device.Ops) { ops.Apply(l.dst, l.src, l.linear) }))
	succeed(t, r.AllocatePages(rows))
	succeed(t, l.src.Write(syntheticFloats(rows, cols, 2).Float32s()))
	update := must(device.NewUpdate(syntheticFloats(rank, cols, 3).Float32s(), syntheticFloats(channels/2, rank, 4).Float32s(), rank, 100))
	succeed(t, r.SetAdapter(1, []device.Update{update, update}))
	succeed(t, g.synchronize())
	return adaptedGateUp{l, t, rows}
}

// step gives some rows the adapter, and returns the result and the bytes that the kernels moved, in all and in the adapters' scratch.
func (a adaptedGateUp) step(adapted ...int32) (result []float32, all int64, scratch emulation.Traffic) {
	r, batch := a.runner, &device.Batch{Tokens: make([]int32, a.rows)}
	for row := range int32(a.rows) {
		batch.Groups = append(batch.Groups, device.Group{Spans: []device.Span{{Rows: 1, Pages: []int32{row}}}})
	}
	for _, row := range adapted {
		batch.Groups[row].Adapter = 1
	}
	emulation.Count("", func() {
		succeed(a.t, r.Submit(batch))
		must(r.Wait())
	})
	for _, memory := range r.allocations {
		traffic := emulation.TrafficOf(memory)
		all += 32*traffic.SectorsRead + traffic.BytesWritten
	}
	scratch, result = emulation.TrafficOf(unsafe.Pointer(r.adapters.common.halves)), make([]float32, a.rows*a.width())
	succeed(a.t, a.dst.Read(result))
	return result, all, scratch
}

func TestOneAdaptedRowCostsTheOtherRowsNothing(t *testing.T) {
	const rows, channels, cols = 128, 288, 512
	g := openGPU(t, Options{})
	// One multiprocessor leaves a last wave to split.
	g.card.multiprocessors = 1
	a := newAdaptedGateUp(t, g, rows, channels, cols)
	var first []float32
	for _, variant := range []string{"tile128x128", "tile128x128/split2", "tile128x128/tail", "cublaslt0"} {
		succeed(t, a.Force(variant))
		base, baseBytes, _ := a.step()
		mixed, mixedBytes, scratch := a.step(1)
		t.Logf("%s: %d bytes, and with one adapted row %d: %.1f%% more", variant, baseBytes, mixedBytes, 100*float64(mixedBytes-baseBytes)/float64(baseBytes))
		// The row's input as two float16 halves, and its product as float32.
		if want := int64(4*cols + 4*channels); scratch.BytesWritten != want {
			t.Errorf("%s: %d bytes are written for adapters, want %d", variant, scratch.BytesWritten, want)
		}
		// That is what writing every row's product as float32 would add by itself.
		if mixedBytes-baseBytes > rows*channels*4 {
			t.Errorf("%s: one adapted row adds %d bytes to %d", variant, mixedBytes-baseBytes, baseBytes)
		}
		for row := range rows {
			if same := slices.Equal(base[row*a.width():][:a.width()], mixed[row*a.width():][:a.width()]); same == (row == 1) {
				t.Errorf("%s: row %d is the base's: %t", variant, row, same)
			}
		}
		if first == nil {
			first = mixed
		} else if !slices.Equal(mixed, first) {
			t.Errorf("%s gives other bits than the first variant", variant)
		}
	}
}

// Two blocks cover the channels of each of six tiles, and one multiprocessor gets only eight.
func TestABlockExpandsSeveralTiles(t *testing.T) {
	const rows = 6 * step.AdapterTileRows
	result := func(large bool) []float32 {
		g := openGPU(t, Options{NoGraphs: true})
		if !large {
			g.card.multiprocessors = 1
		}
		values, _, _ := newAdaptedGateUp(t, g, rows, 288, 64).step(countTo(rows)...)
		return values
	}
	if !slices.Equal(result(false), result(true)) {
		t.Error("the result depends on the number of blocks")
	}
}

func TestFillingASlotDoesNotDrainThePipeline(t *testing.T) {
	a := newAdaptable(t, 1)
	counters := emulation.Count("", func() {
		a.submit(1)
		succeed(t, a.SetAdapter(1, a.adapter))
		a.submit(1)
		must(a.Runner.Wait())
		must(a.Runner.Wait())
	})
	if counters.DrainingWaits != 1 || counters.Allocations != 0 {
		t.Errorf("want no drain before the end, and no allocation: %+v", counters)
	}
}
