// cuBLASLt is column-major. To it the row-major weights are a K by N matrix A, the activations a K
// by rows matrix B, and the sums the N by rows matrix A^T B: the "TN" form, which is the only one
// in which it runs int8 on tensor cores. It also wants K and N to be multiples of 4, as ours are.
#include "linear/blas.h"

#include <cublasLt.h>
#include <dlfcn.h>

#include <new>
#include <string>

#define BORA_BLAS_FUNCTIONS(X)            \
  X(cublasLtCreate)                       \
  X(cublasLtDestroy)                      \
  X(cublasLtGetVersion)                   \
  X(cublasLtMatmul)                       \
  X(cublasLtMatmulAlgoGetHeuristic)       \
  X(cublasLtMatmulDescCreate)             \
  X(cublasLtMatmulDescDestroy)            \
  X(cublasLtMatmulDescSetAttribute)       \
  X(cublasLtMatmulPreferenceCreate)       \
  X(cublasLtMatmulPreferenceDestroy)      \
  X(cublasLtMatmulPreferenceSetAttribute) \
  X(cublasLtMatrixLayoutCreate)           \
  X(cublasLtMatrixLayoutDestroy)

struct bora_blas {
  // The header's own declarations give the types, so the compiler checks every call.
#define BORA_DECLARE(name) decltype(&::name) name;
  BORA_BLAS_FUNCTIONS(BORA_DECLARE)
#undef BORA_DECLARE
  cublasLtHandle_t handle;
};

struct bora_blas_plan {
  static constexpr int kMaxAlgorithms = 3;

  const bora_blas* blas;
  cublasLtMatmulDesc_t operation;
  cublasLtMatrixLayout_t weights, activations, sums;
  cublasLtMatmulHeuristicResult_t algorithms[kMaxAlgorithms];
  int algorithm_count;
};

namespace {

// What NVIDIA recommends for Hopper. An algorithm is given only what it asks for.
constexpr uint64_t kMaxWorkspaceBytes = 32 << 20;

bool find_functions(bora_blas& blas) {
#ifdef BORA_EMULATED
#define BORA_FIND(name) blas.name = &::name;
#else
  // The major version must be the headers'. The library stays loaded, as CUDA's own do.
  const std::string file = "libcublasLt.so." + std::to_string(CUBLAS_VER_MAJOR);
  void* const library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return false;
#define BORA_FIND(name)                                                     \
  blas.name = reinterpret_cast<decltype(blas.name)>(dlsym(library, #name)); \
  if (blas.name == nullptr) return false;
#endif
  BORA_BLAS_FUNCTIONS(BORA_FIND)
#undef BORA_FIND
  return true;
}

bool ok(cublasStatus_t status) { return status == CUBLAS_STATUS_SUCCESS; }

bool describe(bora_blas_plan& plan, int channels, int cols, int rows) {
  const bora_blas& blas = *plan.blas;
  const int32_t transposed = CUBLAS_OP_T;
  return ok(blas.cublasLtMatmulDescCreate(&plan.operation, CUBLAS_COMPUTE_32I, CUDA_R_32I)) &&
         ok(blas.cublasLtMatmulDescSetAttribute(plan.operation, CUBLASLT_MATMUL_DESC_TRANSA,
                                                &transposed, sizeof transposed)) &&
         ok(blas.cublasLtMatrixLayoutCreate(&plan.weights, CUDA_R_8I, cols, channels, cols)) &&
         ok(blas.cublasLtMatrixLayoutCreate(&plan.activations, CUDA_R_8I, cols, rows, cols)) &&
         ok(blas.cublasLtMatrixLayoutCreate(&plan.sums, CUDA_R_32I, channels, rows, channels));
}

bool find_algorithms(bora_blas_plan& plan) {
  const bora_blas& blas = *plan.blas;
  cublasLtMatmulPreference_t preference;
  if (!ok(blas.cublasLtMatmulPreferenceCreate(&preference))) return false;
  cublasLtMatmulHeuristicResult_t results[bora_blas_plan::kMaxAlgorithms];
  int count = 0;
  const bool answered =
      ok(blas.cublasLtMatmulPreferenceSetAttribute(
          preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &kMaxWorkspaceBytes,
          sizeof kMaxWorkspaceBytes)) &&
      ok(blas.cublasLtMatmulAlgoGetHeuristic(blas.handle, plan.operation, plan.weights,
                                             plan.activations, plan.sums, plan.sums, preference,
                                             bora_blas_plan::kMaxAlgorithms, results, &count));
  blas.cublasLtMatmulPreferenceDestroy(preference);
  for (int i = 0; answered && i < count; ++i) {
    if (ok(results[i].state)) plan.algorithms[plan.algorithm_count++] = results[i];
  }
  return plan.algorithm_count > 0;
}

}  // namespace

bora_blas* bora_blas_open(void) {
  bora_blas blas = {};
  if (!find_functions(blas) || !ok(blas.cublasLtCreate(&blas.handle))) return nullptr;
  return new (std::nothrow) bora_blas(blas);
}

void bora_blas_close(bora_blas* blas) {
  blas->cublasLtDestroy(blas->handle);
  delete blas;
}

size_t bora_blas_version(const bora_blas* blas) { return blas->cublasLtGetVersion(); }

bora_blas_plan* bora_blas_new_plan(const bora_blas* blas, int padded_channels, int padded_cols,
                                   int rows) {
  bora_blas_plan* const plan = new (std::nothrow) bora_blas_plan{blas};
  if (plan == nullptr) return nullptr;
  if (describe(*plan, padded_channels, padded_cols, rows) && find_algorithms(*plan)) return plan;
  bora_blas_free_plan(plan);
  return nullptr;
}

void bora_blas_free_plan(bora_blas_plan* plan) {
  for (const cublasLtMatrixLayout_t layout : {plan->weights, plan->activations, plan->sums}) {
    if (layout != nullptr) plan->blas->cublasLtMatrixLayoutDestroy(layout);
  }
  if (plan->operation != nullptr) plan->blas->cublasLtMatmulDescDestroy(plan->operation);
  delete plan;
}

int bora_blas_algorithms(const bora_blas_plan* plan) { return plan->algorithm_count; }

size_t bora_blas_workspace_bytes(const bora_blas_plan* plan, int algorithm) {
  return plan->algorithms[algorithm].workspaceSize;
}

int bora_blas_sums(const bora_blas_plan* plan, int algorithm, const bora_linear* layer,
                   const bora_product_buffers* buffers, void* workspace, bora_stream stream) {
  const int32_t one = 1, zero = 0;
  const cublasLtMatmulHeuristicResult_t& chosen = plan->algorithms[algorithm];
  return plan->blas->cublasLtMatmul(plan->blas->handle, plan->operation, &one, layer->weights,
                                    plan->weights, buffers->activations, plan->activations, &zero,
                                    buffers->sums, plan->sums, buffers->sums, plan->sums,
                                    &chosen.algo, workspace, chosen.workspaceSize, stream);
}
