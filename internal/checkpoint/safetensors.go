package checkpoint

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
)

// The format is read and written here, since nlpodyssey/safetensors knows no 8-bit floats.

// DType is the type of a tensor's values, as safetensors spells it.
type DType string

// The types that Bora has a use for.
const (
	U8     DType = "U8"
	I8     DType = "I8"
	I32    DType = "I32"
	F8E4M3 DType = "F8_E4M3"
	F8E5M2 DType = "F8_E5M2"
	F8E8M0 DType = "F8_E8M0"
	F16    DType = "F16"
	BF16   DType = "BF16"
	F32    DType = "F32"
)

var typeBytes = map[DType]int{
	"BOOL": 1, U8: 1, I8: 1, F8E4M3: 1, F8E5M2: 1, F8E8M0: 1,
	"U16": 2, "I16": 2, F16: 2, BF16: 2,
	"U32": 4, I32: 4, F32: 4,
	"U64": 8, "I64": 8, "F64": 8,
}

const (
	// A file begins with the size of its header.
	sizeFieldBytes = 8
	// maxHeaderBytes is the format's own limit.
	maxHeaderBytes = 100_000_000
	// maxFileBytes keeps sums of offsets from overflowing.
	maxFileBytes = 1 << 50
)

type headerEntry struct {
	DType DType `json:"dtype"`
	Shape []int `json:"shape"`
	// Offsets are the start and end of the data, from the end of the header.
	Offsets [2]int `json:"data_offsets"`
}

// ParseSafetensors returns views of a file's tensors. Its errors read on from the file's name.
func ParseSafetensors(content []byte) (map[string]Tensor, error) {
	if len(content) <= sizeFieldBytes || content[sizeFieldBytes] != '{' || binary.LittleEndian.Uint64(content) > maxHeaderBytes {
		return nil, errors.New("is not a safetensors file")
	}
	start := sizeFieldBytes + int(binary.LittleEndian.Uint64(content))
	if start > len(content) {
		return nil, fmt.Errorf("is cut short: its header alone takes %d bytes, and it has %d", start, len(content))
	}
	entries, total, err := parseHeader(content[sizeFieldBytes:start])
	switch size := start + total; {
	case err != nil:
		return nil, fmt.Errorf("has a damaged header: %w", err)
	case len(content) < size:
		return nil, fmt.Errorf("is cut short: it should have %d bytes, and has %d", size, len(content))
	case len(content) > size:
		return nil, fmt.Errorf("is damaged: it should have %d bytes, and has %d", size, len(content))
	}
	tensors := map[string]Tensor{}
	for name, entry := range entries {
		offset := start + entry.Offsets[0]
		tensors[name] = Tensor{DType: entry.DType, Shape: entry.Shape, Data: content[offset : start+entry.Offsets[1]], offset: offset}
	}
	return tensors, nil
}

// parseHeader checks that the tensors follow each other without gaps, and returns their total size.
func parseHeader(header []byte) (entries map[string]headerEntry, end int, err error) {
	var raw map[string]json.RawMessage
	if err := json.Unmarshal(header, &raw); err != nil {
		return nil, 0, err
	}
	delete(raw, "__metadata__")
	entries = map[string]headerEntry{}
	for name, text := range raw {
		var entry headerEntry
		if err := json.Unmarshal(text, &entry); err != nil {
			return nil, 0, fmt.Errorf("the tensor %s: %w", name, err)
		}
		entries[name] = entry
	}
	byOffset := func(a, b string) int {
		return cmp.Or(cmp.Compare(entries[a].Offsets[0], entries[b].Offsets[0]), cmp.Compare(entries[a].Offsets[1], entries[b].Offsets[1]))
	}
	for _, name := range slices.SortedFunc(maps.Keys(entries), byOffset) {
		entry := entries[name]
		size, err := dataBytes(entry.DType, entry.Shape, maxFileBytes-end)
		if err != nil {
			return nil, 0, fmt.Errorf("the tensor %s %w", name, err)
		}
		if want := [2]int{end, end + size}; entry.Offsets != want {
			return nil, 0, fmt.Errorf("the tensor %s should lie at %v, not %v", name, want, entry.Offsets)
		}
		end += size
	}
	return entries, end, nil
}

// dataBytes is the size of a tensor's data. Its errors read on from the tensor's name.
func dataBytes(dtype DType, shape []int, limit int) (int, error) {
	size, known := typeBytes[dtype]
	if !known {
		return 0, fmt.Errorf("has the unknown type %q", dtype)
	}
	for _, extent := range shape {
		if extent < 0 || extent > limit/max(size, 1) {
			return 0, fmt.Errorf("has the impossible shape %v", shape)
		}
		size *= extent
	}
	return size, nil
}

// WriteSafetensors writes a file of tensors. The widest types go first, which keeps each tensor aligned.
func WriteSafetensors(file io.Writer, tensors map[string]Tensor) error {
	names := slices.SortedFunc(maps.Keys(tensors), func(a, b string) int {
		return cmp.Or(typeBytes[tensors[b].DType]-typeBytes[tensors[a].DType], cmp.Compare(a, b))
	})
	entries, end := map[string]headerEntry{}, 0
	for _, name := range names {
		t := tensors[name]
		if size, err := dataBytes(t.DType, t.Shape, maxFileBytes); err != nil || size != len(t.Data) {
			return fmt.Errorf("the tensor %s %w", name, cmp.Or(err, fmt.Errorf("has %d bytes, and its shape needs %d", len(t.Data), size)))
		}
		// A scalar's shape must be [], not null.
		entries[name] = headerEntry{t.DType, append([]int{}, t.Shape...), [2]int{end, end + len(t.Data)}}
		end += len(t.Data)
	}
	header, _ := json.Marshal(entries) // Strings and integers always have their JSON.
	header = append(header, strings.Repeat(" ", -len(header)&7)...)
	_, err := file.Write(append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...))
	for i := 0; i < len(names) && err == nil; i++ {
		_, err = file.Write(tensors[names[i]].Data)
	}
	return err
}
