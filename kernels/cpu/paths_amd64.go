package cpu

// #include "cpu.h"
import "C"

import "golang.org/x/sys/cpu"

// fastPaths lists the fastest first.
func fastPaths() []path {
	x86 := &cpu.X86
	avx2 := x86.HasAVX2 && x86.HasFMA && x86.HasF16C
	avx512bw := avx2 && x86.HasAVX512BW && x86.HasAVX512DQ && x86.HasAVX512VL
	avx512 := avx512bw && x86.HasAVX512VNNI
	amx := avx512 && x86.HasAMXTile && x86.HasAMXInt8 && bool(C.bora_request_amx())
	fast := []path{
		{name: "amx", kernels: &C.bora_avx512_path, supported: amx || C.SIMDE_STANDS_IN == 1, amx: true},
		{name: "avx512", kernels: &C.bora_avx512_path, supported: avx512 || C.SIMDE_STANDS_IN == 1},
		{name: "avxvnni", kernels: &C.bora_avxvnni_path, supported: avx2 && x86.HasAVXVNNI || C.SIMDE_STANDS_IN == 1},
		{name: "avx512bw", kernels: &C.bora_avx512bw_path, supported: avx512bw || C.SIMDE_STANDS_IN == 1},
		{name: "avx2", kernels: &C.bora_avx2_path, supported: avx2},
	}
	for i := range fast {
		fast[i].zen = bool(C.bora_is_zen())
	}
	return fast
}
