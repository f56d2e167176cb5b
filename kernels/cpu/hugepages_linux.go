package cpu

import "golang.org/x/sys/unix"

// adviseHugePages is only advice: a kernel without them refuses, and that is fine.
func adviseHugePages(memory []byte) {
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE)
}
