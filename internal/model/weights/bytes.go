package weights

import "unsafe"

// Safetensors files are little-endian, as is every processor that Bora builds for.

// fromBytes views data as values, and copies it only if it is misaligned.
func fromBytes[T any](data []byte) []T {
	var value T
	count := len(data) / int(unsafe.Sizeof(value))
	start := unsafe.Pointer(unsafe.SliceData(data))
	if uintptr(start)%unsafe.Alignof(value) == 0 {
		return unsafe.Slice((*T)(start), count)
	}
	values := make([]T, count)
	copy(toBytes(values), data)
	return values
}

// toBytes views values as bytes.
func toBytes[T any](values []T) []byte {
	var value T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(value)))
}
