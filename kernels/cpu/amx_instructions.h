// The instructions of Intel's matrix unit. They are in assembly because GCC 12's intrinsics do not
// tell the compiler what memory they use. amx_model.h has the same macros in plain C.
#ifndef BORA_AMX_INSTRUCTIONS_H
#define BORA_AMX_INSTRUCTIONS_H

#define CONFIGURE_TILES(shapes) __asm__ volatile("ldtilecfg %0" ::"m"(shapes))
#define RELEASE_TILES() __asm__ volatile("tilerelease")
#define LOAD_TILE(tile, source, stride)                                                    \
  __asm__ volatile("tileloadd (%0,%1,1), %%tmm" #tile ::"r"(source), "r"((size_t)(stride)) \
                   : "memory")
#define STORE_TILE(tile, target, stride)                                                       \
  __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1,1)" ::"r"(target), "r"((size_t)(stride)) \
                   : "memory")
#define ZERO_TILE(tile) __asm__ volatile("tilezero %%tmm" #tile ::)
// values are signed bytes, and weights unsigned.
#define DOT_TILES(sums, values, weights) \
  __asm__ volatile("tdpbsud %%tmm" #weights ", %%tmm" #values ", %%tmm" #sums ::)

#endif
