// cuBLASLt's int8 product, loaded at run time so that Bora also runs where it is not installed.
// Statuses here are cublasStatus_t: 0 is success.
#pragma once

#include "linear/linear.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct bora_blas bora_blas;
typedef struct bora_blas_plan bora_blas_plan;

// Returns null if the library is missing or cannot start.
bora_blas* bora_blas_open(void);
void bora_blas_close(bora_blas* blas);
size_t bora_blas_version(const bora_blas* blas);

// Describes a product of exactly this size, and asks the library for its likeliest algorithms.
// Returns null if it has none.
bora_blas_plan* bora_blas_new_plan(const bora_blas* blas, int padded_channels, int padded_cols,
                                   int rows);
void bora_blas_free_plan(bora_blas_plan* plan);
int bora_blas_algorithms(const bora_blas_plan* plan);
size_t bora_blas_workspace_bytes(const bora_blas_plan* plan, int algorithm);

// Fills sums from the activations and an s0 layer's weights. All memory is 256-byte aligned.
int bora_blas_sums(const bora_blas_plan* plan, int algorithm, const bora_linear* layer,
                   const bora_product_buffers* buffers, void* workspace, bora_stream stream);

#ifdef __cplusplus
}
#endif
