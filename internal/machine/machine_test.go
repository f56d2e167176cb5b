package machine

import (
	"testing"
	"testing/fstest"
)

func hostWith(files map[string]string) host {
	root := fstest.MapFS{"proc/meminfo": {Data: []byte("MemTotal:  1000 kB\nMemFree: 10 kB\nMemAvailable:  600 kB\n")}}
	for name, text := range files {
		root[name] = &fstest.MapFile{Data: []byte(text + "\n")}
	}
	return host{root: root, cpus: 8}
}

func TestContainerLimits(t *testing.T) {
	const self, mount = "proc/self/cgroup", "sys/fs/cgroup/"
	for name, c := range map[string]struct {
		files            map[string]string
		threads          int
		total, available int64
	}{
		"none":       {nil, 8, 1000 << 10, 600 << 10},
		"v2 without": {map[string]string{self: "0::/", mount + "cpu.max": "max 100000", mount + "memory.max": "max"}, 8, 1000 << 10, 600 << 10},
		"v2": {map[string]string{
			self: "0::/", mount + "cpu.max": "250000 100000",
			mount + "memory.max": "5000", mount + "memory.stat": "anon_thp 7\nanon 1000\nfile 3000\nshmem 500",
		}, 2, 5000, 3500},
		"v2 parent":     {map[string]string{self: "0::/a/b", mount + "a/b/cpu.max": "600000 100000", mount + "a/cpu.max": "300000 100000"}, 3, 1000 << 10, 600 << 10},
		"under a core":  {map[string]string{self: "0::/", mount + "cpu.max": "20000 100000"}, 1, 1000 << 10, 600 << 10},
		"over the mask": {map[string]string{self: "0::/", mount + "cpu.max": "2000000 100000"}, 8, 1000 << 10, 600 << 10},
		"v1 mounted at its own group": {map[string]string{
			self:                           "3:cpu,cpuacct:/docker/1\n2:memory:/docker/1",
			mount + "cpu/cpu.cfs_quota_us": "400000", mount + "cpu/cpu.cfs_period_us": "100000",
			mount + "memory/memory.limit_in_bytes": "5000", mount + "memory/memory.stat": "total_rss 2000",
		}, 4, 5000, 3000},
		"v1 without": {map[string]string{
			self:                           "3:cpu:/\n2:memory:/",
			mount + "cpu/cpu.cfs_quota_us": "-1", mount + "cpu/cpu.cfs_period_us": "100000",
			mount + "memory/memory.limit_in_bytes": "9223372036854771712",
		}, 8, 1000 << 10, 600 << 10},
	} {
		h := hostWith(c.files)
		total, available, err := h.memory()
		if threads := h.allowedThreads(); threads != c.threads || total != c.total || available != c.available || err != nil {
			t.Errorf("%s: got %d threads and %d of %d bytes (%v), want %d and %d of %d", name, threads, available, total, err, c.threads, c.available, c.total)
		}
	}
}

func FuzzContainerLimits(f *testing.F) {
	f.Add("0::/a", "150000 100000")
	f.Add("1:cpu,memory:../..\n::", "-1 0")
	f.Fuzz(func(t *testing.T, groups, limit string) {
		h := hostWith(map[string]string{"proc/self/cgroup": groups, "sys/fs/cgroup/cpu.max": limit, "sys/fs/cgroup/memory.max": limit})
		total, available, err := h.memory()
		if threads := h.allowedThreads(); threads < 1 || threads > h.cpus || err != nil || available > total {
			t.Errorf("got %d threads and %d of %d bytes (%v)", threads, available, total, err)
		}
	})
}
