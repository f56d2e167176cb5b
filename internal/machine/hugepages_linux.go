package machine

import "golang.org/x/sys/unix"

// AdviseHugePages is only advice: a kernel without them refuses, and that is fine.
func AdviseHugePages(memory []byte) {
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE)
}
