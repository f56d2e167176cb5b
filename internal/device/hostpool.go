package device

import "fmt"

// HostPool holds KV pages in the host's memory, and moves them to and from its runner's
// pool beside the steps. The runner's Close frees it.
type HostPool interface {
	// Grow asks for the host's pages 0 to wanted-1, and returns how many are ready. It
	// never blocks: memory may become ready only later, or never if the host runs short.
	Grow(wanted int) (ready int)
	// Start queues a transfer, and keeps no reference to it. Its copies are made in order,
	// after the earlier transfers and the steps submitted so far. Later steps do not wait
	// for it. So until it has finished, they must not write any page that it names, nor
	// read one that it restores.
	Start(transfer []HostCopy) error
	// Finished counts the transfers that have finished. It never blocks.
	Finished() (int, error)
	// Wait blocks until Finished would count one more. A transfer must be under way.
	Wait() error
}

// HostCopy copies a whole page, with its token ids, between a runner's pool and the host's.
type HostCopy struct {
	Page, HostPage int32
	// Restore copies from the host. Otherwise the page is saved there.
	Restore bool
}

// CheckTransfer holds a transfer to the sizes of both pools, since copies follow it unchecked.
func CheckTransfer(transfer []HostCopy, pages, hostPages int) error {
	for _, c := range transfer {
		if c.Page < 0 || int(c.Page) >= pages || c.HostPage < 0 || int(c.HostPage) >= hostPages {
			return fmt.Errorf("invalid transfer: page %d or host page %d is outside the pools of %d and %d", c.Page, c.HostPage, pages, hostPages)
		}
	}
	return nil
}
