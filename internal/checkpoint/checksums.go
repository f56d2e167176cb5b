package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"
)

// checksumsFile lists the CRC-32 of each file that a Writer made, in the SFV
// format of cksfv and rhash. It guards against accidents, not forgery, and a CRC
// keeps up with any disk.
const checksumsFile = "bora_checksums.sfv"

var checksumLine = regexp.MustCompile(`^(\S+) ([0-9A-F]{8})$`)

// checksums are by file name.
type checksums map[string]uint32

func (c checksums) write(file io.Writer) error {
	for _, name := range slices.Sorted(maps.Keys(c)) {
		if _, err := fmt.Fprintf(file, "%s %08X\n", name, c[name]); err != nil {
			return err
		}
	}
	return nil
}

func readChecksums(path string) (checksums, error) {
	text, err := readText(path)
	if err != nil {
		return nil, err
	}
	sums := checksums{}
	for i, line := range strings.Split(string(text), "\n") {
		line = strings.TrimSpace(line)
		if match := checksumLine.FindStringSubmatch(line); match != nil {
			sum, _ := strconv.ParseUint(match[2], 16, 32) // The pattern admits nothing else.
			sums[match[1]] = uint32(sum)
		} else if line != "" {
			return nil, fmt.Errorf("%s is damaged: line %d is not a name and a checksum", path, i+1)
		}
	}
	if len(sums) == 0 {
		return nil, fmt.Errorf("%s is empty", path)
	}
	return sums, nil
}

// verifying returns an origin that checks each file that it fetches, if there are checksums.
func (o origin) verifying(ctx context.Context) (origin, error) {
	if !o.has(checksumsFile) {
		return o, nil
	}
	if err := o.fetch(ctx, checksumsFile); err != nil {
		return o, err
	}
	sums, err := readChecksums(filepath.Join(o.dir, checksumsFile))
	if err != nil {
		return o, err
	}
	for _, name := range slices.Sorted(maps.Keys(sums)) {
		if !o.has(name) {
			return o, fmt.Errorf("%w: %q is missing, though %s lists it", errIncomplete, name, checksumsFile)
		}
	}
	fetch := o.fetch
	o.checksums = sums
	o.fetch = func(ctx context.Context, names ...string) error {
		if err := fetch(ctx, names...); err != nil {
			return err
		}
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(readers)
		for _, name := range names {
			if sum, listed := sums[name]; listed {
				group.Go(func() error { return verify(ctx, filepath.Join(o.dir, name), sum) })
			}
		}
		return group.Wait()
	}
	return o, nil
}

func verify(ctx context.Context, path string, want uint32) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	buffer := readBuffers.Get().(*[bufferBytes]byte)
	defer readBuffers.Put(buffer)
	hash := crc32.NewIEEE()
	untilCancelled := writerFunc(func(chunk []byte) (int, error) {
		_, _ = hash.Write(chunk)
		return len(chunk), ctx.Err()
	})
	// The wrapper hides File.WriteTo, which would not use the buffer.
	if _, err := io.CopyBuffer(untilCancelled, struct{ io.Reader }{file}, buffer[:]); err != nil || hash.Sum32() == want {
		return err
	}
	advice := "if you edited it, delete its line there"
	if filepath.Ext(path) == ".safetensors" {
		// A header can tell more, such as the size that a cut file should have.
		var weights Weights
		if err := errors.Join(weights.add(path), weights.Close()); err != nil {
			return err
		}
		advice = "replace it, or quantize the original again"
	}
	return fmt.Errorf("%s is damaged: its CRC-32 is %08X, and %s has %08X; %s", path, hash.Sum32(), checksumsFile, want, advice)
}
