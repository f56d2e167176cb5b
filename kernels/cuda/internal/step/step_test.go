package step

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"bora/internal/device"
	"bora/sampler"
)

// h100Blocks is 132 multiprocessors with three blocks each.
const h100Blocks = 396

func mistralShape() Shape {
	return Shape{
		Plan: device.Plan{
			MaxRows: 2048, MaxOutputs: 512, MaxContext: 4096,
			Attention: device.Attention{Layers: 40, Heads: 32, KVHeads: 8, HeadDim: 128},
		},
		ResidentBlocks: h100Blocks, Attends: [2]bool{true, true},
		Demands: device.Demands{Vocabulary: 131072, Tokens: 131072, Positions: math.MaxInt32},
	}
}

const testPool, testPages = 0, 1 << 20

// builder makes a batch in which no two sequences own the same page.
type builder struct {
	device.Batch
	pagesUsed int32
	// tables holds each row's pages, and positions its position.
	tables    [][]int32
	positions []int32
}

func (b *builder) newPages(count int32) (pages []int32) {
	for range count {
		pages = append(pages, b.pagesUsed)
		b.pagesUsed++
	}
	return pages
}

func (b *builder) addGroup(sharedPages int32) {
	b.Groups = append(b.Groups, device.Group{Shared: b.newPages(sharedPages)})
}

// addSpan adds to the last group a span with an output on its last row.
func (b *builder) addSpan(position, rows int32) {
	group := &b.Groups[len(b.Groups)-1]
	own := b.newPages(ceilDiv(position+rows, pageTokens) - int32(len(group.Shared)))
	group.Spans = append(group.Spans, device.Span{Position: position, Rows: rows, Pages: own})
	table := slices.Concat(group.Shared, own)
	for row := range rows {
		b.Tokens, b.tables, b.positions = append(b.Tokens, 7), append(b.tables, table), append(b.positions, position+row)
	}
	b.Outputs = append(b.Outputs, device.Output{Row: int32(len(b.Tokens) - 1), Params: new(sampler.Neutral())})
}

// decoding is requests of 1,024 tokens with eight candidates, 40 tokens into their replies.
func decoding(requests int) *builder {
	b := &builder{}
	for range requests {
		b.addGroup(1024 / pageTokens)
		for range 8 {
			b.addSpan(1024+40, 1)
		}
	}
	return b
}

func pack(t *testing.T, shape Shape, b *builder) (packed Packed, buffer []byte) {
	t.Helper()
	buffer = make([]byte, shape.Layout().Bytes)
	validator := device.Validator{Plan: shape.Plan, Demands: shape.Demands, Pages: testPages}
	if err := validator.Accept(&b.Batch); err != nil {
		t.Fatal(err)
	}
	return NewPacker(shape, testPool).Pack(buffer, &b.Batch), buffer
}

func records[T any](buffer []byte, offset int, count int32) []T {
	return section[T](buffer, offset, int(count))[:count]
}

func (i Item) listedPages(words []uint32) (pages []int32) {
	for _, entry := range slices.Concat(words[i.SharedEntry:][:i.SharedPages], words[i.OwnEntry:][:i.OwnPages]) {
		pages = append(pages, int32(entry/pageTokens))
	}
	return pages
}

func randomStep(random *rand.Rand) (Shape, *builder) {
	pick := func(values ...int) int { return values[random.IntN(len(values))] }
	shape, b := mistralShape(), &builder{}
	a := &shape.Plan.Attention
	a.KVHeads, a.Window = pick(1, 3, 8), pick(0, 0, 1, 16, 100)
	a.Layers, a.FullLayers = 2, []bool{pick(0, 1) == 1, false}
	a.Heads, shape.ResidentBlocks = a.KVHeads*pick(1, 3, 4, 7, 71), pick(4, 284, h100Blocks)
	for range pick(1, 1, 2, 9) {
		shared := int32(pick(0, 1, 5, 40))
		b.addGroup(shared)
		for range pick(1, 2, 8) {
			b.addSpan(shared*pageTokens+int32(pick(0, 15, 16, 200)), int32(pick(1, 1, 1, 2, 18)))
		}
	}
	shape.Plan.MaxRows, shape.Plan.MaxOutputs = len(b.Tokens), len(b.Outputs)
	return shape, b
}

func TestItemsListEachVisiblePageOnce(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for trial := range 150 {
		shape, b := randomStep(random)
		packed, buffer := pack(t, shape, b)
		layout, ratio := shape.Layout(), int32(shape.headsPerKVHead())
		words := records[uint32](buffer, layout.Words, int32(packed.Bytes-layout.Words)/4)
		for i := range 2 * shape.Plan.Attention.Layers {
			extent, layer := device.Extent(i%2), i/2
			tokens, schedule := []int32{packed.Rows, packed.Outputs}[extent], shape.Schedule(extent, layer)
			if int(packed.Items[extent]) > shape.MaxItems(int(tokens)) || int(packed.Merges[extent]) > shape.MaxMerges(int(tokens)) {
				t.Fatalf("trial %d: %d items and %d merges exceed their bounds", trial, packed.Items[extent], packed.Merges[extent])
			}
			// By tile, which its first row names.
			listed, tileOf := map[int32]map[int32]int{}, map[int32]int32{}
			for _, item := range records[Item](buffer, layout.Items[schedule], packed.Counts[schedule].Items) {
				if item.pages() < 1 || int(item.Partial) >= shape.MaxPartials() {
					t.Fatalf("trial %d: item %+v is empty or has no room for its state", trial, item)
				}
				if listed[item.FirstRow] == nil {
					listed[item.FirstRow] = map[int32]int{}
					for row := range item.Rows {
						tileOf[item.FirstRow+row] = item.FirstRow
					}
				}
				for _, page := range item.listedPages(words) {
					listed[item.FirstRow][page]++
				}
			}
			if len(tileOf) != int(tokens*ratio) {
				t.Fatalf("trial %d: the tiles hold %d query rows, want %d", trial, len(tileOf), tokens*ratio)
			}
			for queryRow, tile := range tileOf {
				row := queryRow / ratio
				if extent == device.PerOutput {
					row = b.Outputs[row].Row
				}
				first := int32(0)
				if window := int32(shape.Window(layer)); window > 0 {
					first = max(0, b.positions[row]-window+1)
				}
				for _, page := range b.tables[row][first/pageTokens : b.positions[row]/pageTokens+1] {
					if count := listed[tile][page]; count != 1 {
						t.Fatalf("trial %d: row %d has page %d listed %d times", trial, row, page, count)
					}
				}
			}
		}
	}
}

func TestLoneRequestFillsTheCard(t *testing.T) {
	packed, _ := pack(t, mistralShape(), decoding(1))
	if blocks := 8 * packed.Items[device.PerToken]; blocks < 132 || blocks > h100Blocks || !packed.Decodes {
		t.Errorf("%d blocks, want one wave with work for all 132 multiprocessors: %+v", blocks, packed)
	}
}

// fullLoad returns a function that packs 400 sequences in 50 groups, beside a prompt of this many rows.
// With samplers, each sequence has them all, and breakers of its own.
func fullLoad(t testing.TB, promptRows int32, samplers bool) func() {
	shape, b := mistralShape(), decoding(50)
	for i := 0; samplers && i < len(b.Outputs); i++ {
		b.Outputs[i].Params = rolePlay(t, int32(i))
	}
	if promptRows > 0 {
		b.addGroup(0)
		b.addSpan(0, promptRows)
	}
	packer, buffer := NewPacker(shape, testPool), make([]byte, shape.Layout().Bytes)
	validator := device.Validator{Plan: shape.Plan, Demands: shape.Demands, Pages: testPages}
	return func() {
		if err := validator.Accept(&b.Batch); err != nil {
			t.Fatal(err)
		}
		packer.Pack(buffer, &b.Batch)
	}
}

func TestPackDoesNotAllocate(t *testing.T) {
	if allocations := testing.AllocsPerRun(3, fullLoad(t, 1024, true)); allocations != 0 {
		t.Errorf("a step makes %g allocations", allocations)
	}
}

func BenchmarkPack400Sequences(b *testing.B) {
	for name, promptRows := range map[string]int32{"decoding": 0, "beside-a-prompt": 1024, "all-samplers": 0} {
		b.Run(name, func(b *testing.B) {
			for pack := fullLoad(b, promptRows, name == "all-samplers"); b.Loop(); {
				pack()
			}
		})
	}
}
