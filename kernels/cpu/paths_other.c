// go:build !amd64

#include "cpu.h"

const Path* bora_avx512_path(void) { return NULL; }
const Path* bora_avx2_path(void) { return NULL; }
