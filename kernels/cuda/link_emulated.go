//go:build emulated && !cuda

package cuda

/*
#cgo LDFLAGS: ${SRCDIR}/../../build/emulated/libbora_emulated.a -lstdc++ -ldl -lm
// Written by `make emulated-library`.
#include "emulated_stamp.h"
static const char* stamp(void) { return bora_library_stamp; }
*/
import "C"

const emulated = true

// libraryStamp is a checksum of the compiled kernels.
var libraryStamp = C.GoString(C.stamp())

// monitor is empty: an emulated card has no sensors.
type monitor struct{}

func (*monitor) close() {}
