package conformance

import (
	"errors"
	"fmt"
	"time"

	"bora/internal/device"
)

// HostPools checks that pages come back whole from the host: their keys and values in every
// layer, and the token ids that penalties read. Standard includes it.
func HostPools() []Check {
	viaHost := func(s *script) {
		s.viaHost = true
		bestOf(2, 35, 2)(s)
	}
	checks := []Check{
		{"host/two-in-flight", func(dev device.Device) error { return checkStepsInFlight(dev, true, true) }},
		{"host/invalid", checkInvalidTransfer},
	}
	for _, kv := range []device.KVPrecision{device.KV16, device.KVInt8} {
		c := attentionCase{heads: 2, kvHeads: 2, headDim: 64, layers: 3, highestFrequency: 1, kv: kv, write: viaHost}
		checks = append(checks, Check{"host/kv-" + string(kv), c.check().Run})
	}
	return checks
}

// openHostPool gives the rig as many host pages as its pool has, and waits until they are ready.
func (r *rig) openHostPool() (err error) {
	const patience = 30 * time.Second
	pages := len(r.pageOf)
	if r.host, err = r.runner.NewHostPool(pages); err != nil {
		return err
	}
	for started := time.Now(); r.host.Grow(pages) < pages; time.Sleep(time.Millisecond) {
		if time.Since(started) > patience {
			return fmt.Errorf("%d pages of host memory are not ready after %v", pages, patience)
		}
	}
	return nil
}

// moveThroughHost saves every page, and restores each in another's place. Nothing has waited
// for the last step, which the transfers must follow by themselves.
func (r *rig) moveThroughHost() error {
	var saves, restores []device.HostCopy
	pages := len(r.pageOf)
	for i, page := range r.pageOf {
		r.pageOf[i] = (page + 1) % pages
		saves = append(saves, device.HostCopy{Page: int32(page), HostPage: int32(i)})
		restores = append(restores, device.HostCopy{Page: int32(r.pageOf[i]), HostPage: int32(i), Restore: true})
	}
	// So that order counts both within a transfer and between two.
	copies, cut := append(saves, restores...), pages+pages/2
	for _, transfer := range [][]device.HostCopy{copies[:cut], copies[cut:]} {
		if err := r.host.Start(transfer); err != nil {
			return err
		}
		clear(transfer)
		r.transfers++
	}
	for range 3 {
		finished, err := r.host.Finished()
		if err != nil || finished == r.transfers {
			return err
		}
		if err := r.host.Wait(); err != nil {
			return err
		}
	}
	return errors.New("a transfer has been waited for, and does not count as finished")
}

func checkInvalidTransfer(dev device.Device) error {
	s := irregularScript(1)
	s.viaHost = true
	return withRig(dev, s, noAttention, func(r *rig) error {
		src, dst := r.tensor(device.PerToken, 64), r.tensor(device.PerOutput, 64)
		if err := r.prepare(func(ops device.Ops) { ops.Gather(dst, src) }); err != nil {
			return err
		}
		past := int32(len(r.pageOf))
		for _, c := range []device.HostCopy{{Page: -1}, {Page: past}, {HostPage: -1, Restore: true}, {HostPage: past}} {
			if r.host.Start([]device.HostCopy{c}) == nil {
				return fmt.Errorf("the copy %+v was accepted, between pools of %d pages", c, past)
			}
		}
		return nil
	})
}
