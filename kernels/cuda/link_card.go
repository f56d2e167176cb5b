//go:build cuda

package cuda

/*
#cgo LDFLAGS: -L${SRCDIR}/../../build/cuda -lbora_cuda -lcudart_static -lstdc++ -ldl -lrt -lpthread -lm
// Written by `make cuda-library`.
#include "cuda_stamp.h"
static const char* stamp(void) { return bora_library_stamp; }
*/
import "C"

const emulated = false

// libraryStamp is a checksum of the compiled kernels.
var libraryStamp = C.GoString(C.stamp())
