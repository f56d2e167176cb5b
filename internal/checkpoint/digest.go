package checkpoint

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"
)

// A mapped tensor is sampled at so many evenly spaced places, its two ends among them.
// For a 24B model that is 2,300 reads and 19 MB.
const (
	digestPlaces      = 8
	digestSampleBytes = 8 << 10
)

// Digest tells these tensors from others without reading them all. It is a SHA-256, in
// hex, of each tensor's name, type, shape and a checksum of its data, and of the files'
// stored checksums if there are any. Paths and file times do not enter it. Nor do the
// hub's hashes, which a copy out of the cache loses.
//
// An adapter's tensors, tensors of up to 64 KiB and files with stored checksums count
// whole. Of the others it sees any training that moves a whole matrix, but can miss a
// change to a few rows only, such as the embeddings of a few tokens.
func (w *Weights) Digest() (string, error) {
	names := slices.Sorted(maps.Keys(w.Tensors))
	sums := make([]uint32, len(names))
	var group errgroup.Group
	group.SetLimit(readers)
	for i, name := range names {
		group.Go(func() (err error) {
			sums[i], err = w.Tensors[name].sampledChecksum()
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return "", err
	}
	hash := sha256.New()
	fmt.Fprintln(hash, w.checksums)
	for i, name := range names {
		fmt.Fprintf(hash, "%q %s %v %d\n", name, w.Tensors[name].DType, w.Tensors[name].Shape, sums[i])
	}
	return hex.EncodeToString(hash.Sum(nil)), nil
}

func (t Tensor) sampledChecksum() (uint32, error) {
	if t.file == nil {
		return crc32.ChecksumIEEE(t.Data), nil
	}
	// The samples of a small tensor overlap, and so cover it.
	sample := make([]byte, min(digestSampleBytes, len(t.Data)))
	var sum uint32
	for place := range digestPlaces {
		start := (len(t.Data) - len(sample)) * place / (digestPlaces - 1)
		if _, err := t.file.ReadAt(sample, int64(t.offset+start)); err != nil {
			return 0, err
		}
		sum = crc32.Update(sum, crc32.IEEETable, sample)
	}
	return sum, nil
}
