package weights

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"bora/internal/checkpoint"
	"bora/internal/device"
	_ "bora/kernels/cpu"
	"bora/quant"
)

// BenchmarkColdLoad quantizes the model that BORA_BENCH_MODEL names to s0, with its
// files out of the page cache. No other process may have them mapped.
func BenchmarkColdLoad(b *testing.B) {
	for _, reads := range []string{"on-demand", "ahead"} {
		b.Run(reads, func(b *testing.B) {
			runtime.LockOSThread()
			dev := must(device.OpenCPU(0))
			defer dev.Close()
			benchmarkCold(b, func(set *Set) {
				if reads == "on-demand" {
					reader := set.reader.(*fileReader)
					reader.ReadAhead = checkpoint.NewReadAhead(make([][]checkpoint.Tensor, len(reader.inputs)))
				}
				layout := set.Config.Layout()
				for _, t := range layout.Tables {
					set.Table(t)
				}
				for _, l := range layout.Linears {
					if spec := must(set.Linear(l)); spec.Stored == nil {
						must(dev.Quantize(spec.Floats, l.Profile(quant.S0)))
					}
					set.Evict()
				}
			})
		})
	}
}

// BenchmarkColdDigest is what a fingerprint adds to the start.
func BenchmarkColdDigest(b *testing.B) {
	benchmarkCold(b, func(set *Set) { must(set.files.Digest()) })
}

func benchmarkCold(b *testing.B, read func(*Set)) {
	ref := os.Getenv("BORA_BENCH_MODEL")
	if ref == "" {
		b.Skip("this benchmark needs a large model: set BORA_BENCH_MODEL to a folder or a hub id")
	}
	folder := must(checkpoint.Resolve(b.Context(), ref, checkpoint.Options{}))
	for b.Loop() {
		b.StopTimer()
		set := open(b, folder.Dir)
		if err := dropFromCache(folder.Dir); err != nil {
			b.Fatal(err)
		}
		b.StartTimer()
		read(set)
		if err := set.Close(); err != nil {
			b.Fatal(err)
		}
	}
}

func dropFromCache(dir string) error {
	paths, err := filepath.Glob(filepath.Join(dir, "*.safetensors"))
	for _, path := range paths {
		file, openErr := os.Open(path)
		if openErr != nil {
			return openErr
		}
		err = errors.Join(err, unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED), file.Close())
	}
	return err
}
