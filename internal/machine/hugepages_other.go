//go:build !linux

package machine

// AdviseHugePages does nothing, since only Linux takes such advice.
func AdviseHugePages([]byte) {}
