//go:build cuda || emulated

package cuda

// #include "hopper/wgmma.h"
// #include "linear/blas.h"
import "C"

import (
	"fmt"
	"log/slog"

	"bora/kernels/cuda/internal/tuner"
)

// catalog lists what a runner that is prepared now may multiply with.
func (g *gpu) catalog() *tuner.Catalog {
	c := &tuner.Catalog{
		Multiprocessors: int(g.card.multiprocessors), SharedBytes: int(g.card.shared_bytes_per_multiprocessor),
		Tiles: tiles(), Library: g.products.algorithms,
	}
	if g.UsesWGMMA() {
		c.WGMMA = wgmmaTiles(c.Multiprocessors)
	}
	return c
}

func tiles() []tuner.Tile {
	all := make([]tuner.Tile, C.bora_tile_count())
	for i := range all {
		tile := C.bora_tile_at(C.int(i))
		all[i] = tuner.Tile{
			Rows: int(tile.rows), Channels: int(tile.channels), Cols: int(tile.cols),
			ResidentBlocks: int(tile.resident_blocks), StageBytes: int(tile.stage_bytes),
		}
		for _, stages := range tile.stages {
			all[i].Stages = append(all[i].Stages, int(stages))
		}
		for profile, format := range formats {
			if format == tile.format {
				all[i].Profile = profile
			}
		}
	}
	return all
}

func (g *gpu) store() tuner.Store {
	return tuner.Store{
		Model: fmt.Sprintf("%s, %d multiprocessors", g.Info().Name, g.card.multiprocessors),
		Build: libraryStamp, Driver: int(g.card.driver_version),
	}
}

// wgmmaTiles lists none in a build without CUTLASS. Tests replace it.
var wgmmaTiles = func(multiprocessors int) (all []tuner.WGMMATile) {
	for index := range C.bora_wgmma_tile_count() {
		all = append(all, tuner.WGMMATile{
			Name:           C.GoString(C.bora_wgmma_tile_at(index).name),
			WorkspaceBytes: int64(C.bora_wgmma_workspace_bytes(index, C.int(multiprocessors))),
		})
	}
	return all
}

// UsesWGMMA says whether Hopper's product is among the variants. Code for sm_90a runs on no
// other card, not even a later one.
func (g *gpu) UsesWGMMA() bool {
	return !g.options.NoWGMMA && len(wgmmaTiles(1)) > 0 && g.card.major == 9 && g.card.minor == 0
}

// announceTuning logs, once, the way round the tuner and what it has to do without.
func (g *gpu) announceTuning() {
	if g.products.announced {
		return
	}
	g.products.announced = true
	// A crash or a hang in a library leaves no error that could say this.
	slog.Info("tuning the matrix products; if the start ends or hangs here, try --no-tuning")
	if g.products.library() == nil {
		slog.Info("cuBLASLt was not found on the library path, so its matrix products are not used")
	}
	if g.card.major == 9 && len(wgmmaTiles(1)) == 0 {
		slog.Warn("this build has no CUTLASS, and so lacks the wgmma product that makes a Hopper card fast")
	}
}

type planKey struct{ channels, cols, rows int }

// deviceProducts is what a device's runners share: cuBLASLt, which is loaded
// only when it is first wanted, and its plans.
type deviceProducts struct {
	// settled says that the library has been looked for, or must not be.
	settled, announced bool
	blas               *C.bora_blas
	// A plan is nil if the library has no algorithm for its size.
	plans map[planKey]*C.bora_blas_plan
}

// library returns nil if cuBLASLt is not installed, or is not to be loaded.
func (d *deviceProducts) library() *C.bora_blas {
	if !d.settled {
		d.settled, d.blas, d.plans = true, C.bora_blas_open(), map[planKey]*C.bora_blas_plan{}
	}
	return d.blas
}

func (d *deviceProducts) libraryVersion() int {
	if d.library() == nil {
		return 0
	}
	return int(C.bora_blas_version(d.blas))
}

// algorithms makes the plan for a size, and returns the workspace of each of its algorithms.
func (d *deviceProducts) algorithms(channels, cols, rows int) (workspaces []int64) {
	key := planKey{channels, cols, rows}
	if _, asked := d.plans[key]; !asked && d.library() != nil {
		d.plans[key] = C.bora_blas_new_plan(d.blas, C.int(channels), C.int(cols), C.int(rows))
	}
	if plan := d.plans[key]; plan != nil {
		for algorithm := range C.bora_blas_algorithms(plan) {
			workspaces = append(workspaces, int64(C.bora_blas_workspace_bytes(plan, algorithm)))
		}
	}
	return workspaces
}

func (d *deviceProducts) close() {
	for _, plan := range d.plans {
		if plan != nil {
			C.bora_blas_free_plan(plan)
		}
	}
	if d.blas != nil {
		C.bora_blas_close(d.blas)
	}
	*d = deviceProducts{}
}
