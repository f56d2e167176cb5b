// Package machine says what the process may use of the machine that it runs on, within
// its container's limits. Any goroutine may call it.
package machine

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	slashpath "path"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

// host reads what Linux says of the machine and of the process's container.
type host struct {
	root fs.FS
	// cpus is the size of the process's affinity mask.
	cpus int
}

var thisHost = host{root: os.DirFS("/"), cpus: runtime.NumCPU()}

// Threads is the number of threads that the process's affinity and CPU quota keep busy.
func Threads() int { return thisHost.allowedThreads() }

// read returns nothing for a file that this kernel does not have.
func (h host) read(name string) string {
	data, _ := fs.ReadFile(h.root, name)
	return string(data)
}

// field returns the rest of the first line of a file's text that starts with key.
func field(text, key string) string {
	for line := range strings.Lines(text) {
		if rest, ok := strings.CutPrefix(line, key); ok {
			return strings.Trim(rest, " \t:\n")
		}
	}
	return ""
}

// number returns one of the words of text, or 0 if it is missing or "max".
func number(text string, word int) int64 {
	words := strings.Fields(text)
	if word >= len(words) {
		return 0
	}
	value, _ := strconv.ParseInt(words[word], 10, 64)
	return value
}

// cgroups lists the folders whose limits on a controller bind the process: its
// own and all above it, under both versions of the hierarchy.
func (h host) cgroups(controller string) []string {
	var folders []string
	for line := range strings.Lines(h.read("proc/self/cgroup")) {
		parts := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(parts) < 3 {
			continue
		}
		mount := "sys/fs/cgroup"
		if slices.Contains(strings.Split(parts[1], ","), controller) {
			mount += "/" + controller
		} else if parts[1] != "" {
			continue
		}
		for group := slashpath.Clean("/" + parts[2]); group != "/"; group = slashpath.Dir(group) {
			folders = append(folders, mount+group)
		}
		folders = append(folders, mount)
	}
	return folders
}

// allowedThreads rounds a quota down, unlike GOMAXPROCS: busy threads that
// overrun it would all be stopped for the rest of each period.
func (h host) allowedThreads() int {
	threads := int64(h.cpus)
	for _, folder := range h.cgroups("cpu") {
		limit := h.read(folder+"/cpu.max") + h.read(folder+"/cpu.cfs_quota_us") + h.read(folder+"/cpu.cfs_period_us")
		if quota, period := number(limit, 0), number(limit, 1); quota > 0 && period > 0 {
			threads = min(threads, max(1, quota/period))
		}
	}
	return int(threads)
}

// memory returns the bytes that the process may use in all, and those of them
// that are free or hold only cached files.
func (h host) memory() (total, available int64, err error) {
	info := h.read("proc/meminfo")
	total, available = number(field(info, "MemTotal"), 0)<<10, number(field(info, "MemAvailable"), 0)<<10
	if total == 0 {
		return 0, 0, fmt.Errorf("cannot tell how much memory is free: /proc/meminfo has no MemTotal on this %s system", runtime.GOOS)
	}
	physical := total
	for _, folder := range h.cgroups("memory") {
		limit := number(h.read(folder+"/memory.max")+h.read(folder+"/memory.limit_in_bytes"), 0)
		// The kernel is slow to add up memory.stat, and version 1 gives a huge limit for none.
		if limit > 0 && limit < 2*physical {
			stat := h.read(folder + "/memory.stat")
			// Shared memory, which includes a model in a tmpfs, cannot be dropped as cached files can.
			used := number(field(stat, "anon "), 0) + number(cmp.Or(field(stat, "total_shmem "), field(stat, "shmem ")), 0) +
				number(field(stat, "total_rss "), 0)
			total, available = min(total, limit), min(available, limit-used)
		}
	}
	return total, available, nil
}
