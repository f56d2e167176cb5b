package machine

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"
)

// Memory returns the machine's bytes, and the share of them that macOS
// counts as free when it judges memory pressure.
func Memory() (total, available int64, err error) {
	size, sizeErr := unix.SysctlUint64("hw.memsize")
	percent, levelErr := unix.SysctlUint32("kern.memorystatus_level")
	if err := errors.Join(sizeErr, levelErr); err != nil {
		return 0, 0, fmt.Errorf("cannot tell how much memory is free: %w", err)
	}
	return int64(size), int64(size) / 100 * int64(percent), nil
}

// ProcessorName is the product's name.
func ProcessorName() string {
	name, _ := unix.Sysctl("machdep.cpu.brand_string")
	return cmp.Or(name, runtime.GOARCH+" processor")
}
