package conformance

import (
	"errors"
	"fmt"

	"bora/internal/device"
	"bora/quant"
)

// checkAccounting checks that what a device reports covers what it must hold.
func checkAccounting(dev device.Device) error {
	if info := dev.Info(); (info.Kind != "cpu" && info.Kind != "cuda") || info.Name == "" || info.StepRows < 1 {
		return fmt.Errorf("the description is incomplete: %+v", info)
	}
	if free, err := dev.FreeBytes(); err != nil || free <= 0 {
		return errors.Join(fmt.Errorf("FreeBytes is %d", free), err)
	}
	const rows, cols = 96, 128
	s, source := irregularScript(rows), newRandom(rows)
	return withRig(dev, s, noAttention, func(r *rig) error {
		src, dst := r.tensor(device.PerToken, cols), r.tensor(device.PerToken, rows)
		table := r.table(source.mixedFloats(rows, cols, 1))
		layer := r.linear(device.LinearSpec{Stored: source.matrix(quant.S0, rows, cols, 64)})
		if err := r.prepare(func(ops device.Ops) {
			ops.Embed(src, table, nil)
			ops.Apply(dst, src, layer)
		}); err != nil {
			return err
		}
		memory := r.runner.Memory()
		atLeast := func(what string, got, least int64) error {
			if got < least {
				return fmt.Errorf("%s is %d bytes, and cannot be under %d", what, got, least)
			}
			return nil
		}
		return errors.Join(
			atLeast("Table.Bytes", table.Bytes(), rows*cols*2),
			atLeast("Linear.Bytes", layer.Bytes(), rows*cols),
			atLeast("Memory.Weights", memory.Weights, table.Bytes()+layer.Bytes()),
			atLeast("Memory.Workspace", memory.Workspace, int64(r.plan.MaxRows)*(rows+cols)*4),
			atLeast("Memory.Pages", memory.Pages, int64(s.pages)*noAttention.PageBytes()),
		)
	})
}

// checkOutOfMemory asks for 40 TiB of pages, and then uses the device again.
func checkOutOfMemory(dev device.Device) error {
	large := device.Attention{Layers: 40, Heads: 8, KVHeads: 8, HeadDim: 128, Scale: 1}
	err := withRig(dev, irregularScript(1), large, func(r *rig) error {
		src, dst := r.tensor(device.PerToken, 64), r.tensor(device.PerOutput, 64)
		r.try("Prepare", func() error { return r.runner.Prepare(func(ops device.Ops) { ops.Gather(dst, src) }) })
		if r.err != nil {
			return r.err
		}
		if err := r.runner.AllocatePages(1 << 24); !errors.Is(err, device.ErrOutOfMemory) {
			return errors.Join(errors.New("a pool that cannot fit did not give ErrOutOfMemory"), err)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return describe(checkGather(dev), "after the refused allocation")
}
