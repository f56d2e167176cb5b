// Package tuner decides how the CUDA back end runs each matrix product: it lists
// the variants for a shape of layer, has them checked and timed, and keeps the
// choices between starts. It is plain Go, and reaches the card only through a
// Bench. Its values belong to the goroutine that owns the device.
package tuner

import (
	"cmp"
	"fmt"
	"slices"

	"bora/quant"
)

const (
	// FewRows is the most for which the weights' bandwidth is the limit on every card.
	FewRows = 64
	// Up to CopyRows, reading twice the bytes costs more than expanding q4 in registers.
	CopyRows = 128
	// Up to ExpandRows, writing q4 out as int8 and reading it back takes about as
	// long as the whole product.
	ExpandRows = 256

	// K is split only while each split keeps minSplitStages pipeline stages, and
	// the blocks fill the card at most maxSplitWaves times over.
	minSplitStages, maxSplitWaves = 4, 6
	// A card keeps so much of a multiprocessor's shared memory for each block.
	blockReserve = 1024
)

var splitCounts = []int{2, 3, 4, 6, 8}

// Shape is what a product's variants and their times depend on.
type Shape struct {
	// Name also covers the epilogue, and is the shape's key among the saved choices.
	Name    string
	Profile quant.Profile
	// Channels and Cols are N and K, with their padding.
	Channels, Cols int
	// HasCopy says that q4 weights are also held as int8.
	HasCopy bool
	// GraphRows is the most rows at which steps replay the product from a graph.
	GraphRows int
}

// Replayed says whether steps replay a variant from a graph, and so whether it is timed in one.
func (s Shape) Replayed(c *Variant) bool { return c.Rows <= s.GraphRows }

// Tile is one form of our own kernel. A block takes Rows tokens by Channels
// channels, Cols columns a stage.
type Tile struct {
	Profile              quant.Profile
	Rows, Channels, Cols int
	// ResidentBlocks is the least number that run on a multiprocessor at once.
	ResidentBlocks int
	StageBytes     int
	// Stages are the depths that its ring may have, least first.
	Stages []int
}

// WGMMATile is one form of Hopper's product.
type WGMMATile struct {
	Name           string
	WorkspaceBytes int64
}

// Kernel is whose code multiplies.
type Kernel int

const (
	// Own is our kernel, in one of a Catalog's Tiles.
	Own Kernel = iota
	// Library is cuBLASLt. It leaves sums, for all the variant's rows though a step
	// may use fewer, so an algorithm runs only at the size at which it was checked.
	Library
	// WGMMA is Hopper's product.
	WGMMA
)

// Weights is the form in which a variant reads a layer's weights.
type Weights int

const (
	// Stored is the layer's own profile.
	Stored Weights = iota
	// Copy is the int8 copy of a q4 layer.
	Copy
	// Expanded is q4 written out as int8 before each product.
	Expanded
)

var weightsPrefixes = [...]string{Stored: "", Copy: "int8+", Expanded: "expand+"}

// Variant is one way of multiplying a layer's weights by up to Rows rows.
type Variant struct {
	Name    string
	Rows    int
	Weights Weights
	Kernel  Kernel
	// Index counts the kernel's tiles, or the library's algorithms.
	Index int

	// Stages is the depth of our kernel's ring. Past the first WholeChannels, it sums K in Splits shares.
	Stages, Splits, WholeChannels int
	// LibraryBytes is the workspace that cuBLASLt's algorithm or wgmma's tile asks for.
	LibraryBytes int64
}

// Catalog is what a build can run on a card.
type Catalog struct {
	Multiprocessors int
	// SharedBytes is a multiprocessor's shared memory.
	SharedBytes int
	Tiles       []Tile
	// WGMMA has the tiles of Hopper's product, if it is offered.
	WGMMA []WGMMATile
	// Library returns the workspace of each of cuBLASLt's algorithms for a size. It may be nil.
	Library func(channels, cols, rows int) []int64
}

// Default is the variant to use when nothing has been timed.
func (c *Catalog) Default(shape Shape, rows int) Variant {
	ours := Catalog{Multiprocessors: c.Multiprocessors, SharedBytes: c.SharedBytes, Tiles: c.Tiles}
	return ours.Variants(shape, rows)[0]
}

// Variants lists the ways of running a shape at so many rows, the default first.
func (c *Catalog) Variants(shape Shape, rows int) []Variant {
	own := c.tileVariants(shape, shape.Profile, rows)
	switch {
	case shape.Profile == quant.S0 && rows > FewRows:
		return slices.Concat(own, c.vendorVariants(shape, rows))
	case shape.HasCopy && rows > CopyRows:
		return slices.Concat(c.int8Variants(shape, rows, Copy), own)
	case shape.Profile == quant.Q4 && rows > ExpandRows:
		return slices.Concat(own, c.int8Variants(shape, rows, Expanded))
	}
	return own
}

// int8Variants are s0's, for q4 weights in one of their int8 forms.
func (c *Catalog) int8Variants(shape Shape, rows int, weights Weights) []Variant {
	variants := slices.Concat(c.tileVariants(shape, quant.S0, rows), c.vendorVariants(shape, rows))
	for i := range variants {
		variants[i].Name, variants[i].Weights = weightsPrefixes[weights]+variants[i].Name, weights
	}
	return variants
}

func (c *Catalog) vendorVariants(shape Shape, rows int) (variants []Variant) {
	for i, tile := range c.WGMMA {
		variants = append(variants, Variant{Name: tile.Name, Rows: rows, Kernel: WGMMA, Index: i, LibraryBytes: tile.WorkspaceBytes})
	}
	return append(variants, c.LibraryVariants(shape, rows)...)
}

// LibraryVariants lists cuBLASLt's algorithms for int8 weights of a shape's size.
func (c *Catalog) LibraryVariants(shape Shape, rows int) (variants []Variant) {
	if c.Library == nil {
		return nil
	}
	for i, bytes := range c.Library(shape.Channels, shape.Cols, rows) {
		variants = append(variants, Variant{Name: fmt.Sprintf("cublaslt%d", i), Rows: rows, Kernel: Library, Index: i, LibraryBytes: bytes})
	}
	return variants
}

func (c *Catalog) tileVariants(shape Shape, profile quant.Profile, rows int) (variants []Variant) {
	for _, index := range c.suitedTiles(profile, rows) {
		tile := c.Tiles[index]
		rowTiles, channelTiles := ceilDivide(rows, tile.Rows), ceilDivide(shape.Channels, tile.Channels)
		add := func(suffix string, splits, wholeTiles int) {
			variants = append(variants, Variant{
				Name: fmt.Sprintf("tile%dx%d%s", tile.Rows, tile.Channels, suffix), Rows: rows, Index: index,
				Stages: c.stages(tile, rowTiles*channelTiles*splits), Splits: splits, WholeChannels: wholeTiles * tile.Channels,
			})
		}
		add("", 1, 0)

		slots, mostSplits := c.slots(tile), ceilDivide(shape.Cols, tile.Cols)/minSplitStages
		for _, splits := range splitCounts {
			if splits <= mostSplits && rowTiles*channelTiles*splits <= maxSplitWaves*slots {
				add(fmt.Sprintf("/split%d", splits), splits, 0)
			}
		}
		if splits, wholeTiles := splitTail(rowTiles, channelTiles, slots, mostSplits); splits > 1 && rows > FewRows {
			add("/tail", splits, wholeTiles)
		}
	}
	return variants
}

// suitedTiles returns the tiles worth trying. The first pads the rows least, and is the tallest that does.
func (c *Catalog) suitedTiles(profile quant.Profile, rows int) (suited []int) {
	for index, tile := range c.Tiles {
		tooShort := 2*tile.Rows < min(rows, 2*FewRows)
		tooTall := tile.Rows > 4*max(rows, 8) || tile.Rows > 2*FewRows && rows <= 2*FewRows
		if tile.Profile == profile && !tooShort && !tooTall {
			suited = append(suited, index)
		}
	}
	padded := func(index int) int { return ceilDivide(rows, c.Tiles[index].Rows) * c.Tiles[index].Rows }
	slices.SortStableFunc(suited, func(a, b int) int {
		return cmp.Or(padded(a)-padded(b), c.Tiles[b].Rows-c.Tiles[a].Rows)
	})
	// Where arithmetic is the limit, no tile makes up for a third more of it.
	least := padded(suited[0])
	return slices.DeleteFunc(suited, func(index int) bool { return rows > FewRows && 3*padded(index) > 4*least })
}

// slots is the number of a tile's blocks in a wave.
func (c *Catalog) slots(tile Tile) int { return c.Multiprocessors * tile.ResidentBlocks }

// stages returns the deepest ring that the card has room for. A narrow tile's blocks
// need few registers, so if they are many, more of them at once make better use of it.
func (c *Catalog) stages(tile Tile, blocks int) int {
	stages := tile.Stages[0]
	if tile.Rows < FewRows && blocks > c.slots(tile) {
		return stages
	}
	for _, deeper := range tile.Stages {
		if (deeper*tile.StageBytes+blockReserve)*tile.ResidentBlocks <= c.SharedBytes {
			stages = deeper
		}
	}
	return stages
}

// splitTail leaves whole the tiles of channels that make full waves, and splits the
// others so that they fill the card too. It returns 1 split if that gains too little.
func splitTail(rowTiles, channelTiles, slots, mostSplits int) (splits, wholeTiles int) {
	// A split's pipeline must fill and its sums be added, at about this share of a wave.
	const splitCost = 0.04
	// The least gain that is worth a variant, as a share of the product.
	const leastGain = 0.02

	fullWaves := rowTiles * channelTiles / slots
	wholeTiles = fullWaves * slots / rowTiles
	if wholeTiles == 0 || wholeTiles == channelTiles {
		return 1, 0
	}
	splits, shortest := 1, 1-leastGain*float64(fullWaves+1)
	for _, count := range splitCounts {
		waves := ceilDivide((channelTiles-wholeTiles)*rowTiles*count, slots)
		if length := float64(waves)/float64(count) + splitCost*float64(count); count <= mostSplits && length < shortest {
			splits, shortest = count, length
		}
	}
	return splits, wholeTiles
}

// Find returns the variant of a name, or nil.
func Find(variants []Variant, name string) *Variant {
	if index := slices.IndexFunc(variants, func(c Variant) bool { return c.Name == name }); index >= 0 {
		return &variants[index]
	}
	return nil
}

func ceilDivide(value, divisor int) int { return (value + divisor - 1) / divisor }
