// The sampling chain of package sampler, with one block to a row.
//
// A usual row is read twice: once for its largest logit and normalizer, and once either to draw
// from all of it or to list the few tokens that can survive the cuts. A step with masks has a
// kernel of its own, so that the others pay nothing for them.
#include "penalize.cuh"
#include "ptx.cuh"
#include "select.cuh"

namespace bora {
namespace {

constexpr float kLog2E = 1.44269504f;

struct SampleShared {
  SelectShared select;
  uint32_t tally[kPenaltyWindow];
  int top_count;
  bora_logprob top[BORA_MAX_TOP];
};

// What one pass over a row finds.
struct Survey {
  float thread_largest, largest;
  // The lowest id among the largest.
  int best;
  // The logarithm of the sum of exp(score - largest).
  float log_total;

  __device__ __forceinline__ float logprob(float logit) const {
    return logit - largest - log_total;
  }
};

__device__ __forceinline__ float across_warps(SelectShared& shared, float value) {
  return __uint_as_float(static_cast<uint32_t>(from_each_warp(shared, __float_as_uint(value))));
}

__device__ __forceinline__ float float_sum(SelectShared& shared, float value) {
  return warp_sum(across_warps(shared, warp_sum(value)));
}

__device__ __forceinline__ float float_max(SelectShared& shared, float value) {
  return warp_max(across_warps(shared, warp_max(value)));
}

__device__ __forceinline__ Survey survey(SelectShared& shared, const float* scores,
                                         int vocabulary) {
  float own = -INFINITY, total = 0;
  int own_best = 0;
  visit_scores<kSelectThreads>(scores, threadIdx.x, vocabulary, [&](int token, float score) {
    const float ratio = ptx::exp2_approx(-fabsf(score - own) * kLog2E);
    if (score > own) {
      total = total * ratio + 1;
      own = score;
      own_best = token;
    } else if (score != -INFINITY) {
      total += ratio;
    }
  });
  const float largest = float_max(shared, own);
  total = float_sum(shared, total * ptx::exp2_approx((own - largest) * kLog2E));
  // Token ids are exact as floats.
  const float negated = own == largest ? -static_cast<float>(own_best) : -INFINITY;
  const int best = -static_cast<int>(float_max(shared, negated));
  return {own, largest, best, logf(total)};
}

__device__ __forceinline__ void report_likeliest(SampleShared& shared, const float* logits,
                                                 int vocabulary, const Survey& raw, int count,
                                                 bora_logprob* top) {
  Contenders contenders{logits, 0, vocabulary};
  if (threadIdx.x == 0) shared.top_count = 0;
  const Selected least = select_kth(shared.select, contenders, count, raw.thread_largest);
  const int last_tied = select_token(shared.select, contenders, least.lacking,
                                     [&](float logit) { return key_of(logit) == least.key; });
  contenders.each(shared.select, [&](int token, float logit) {
    if (key_of(logit) > least.key || (key_of(logit) == least.key && token <= last_tied)) {
      shared.top[atomicAdd(&shared.top_count, 1)] = {token, logit};
    }
  });
  __syncthreads();
  if (static_cast<int>(threadIdx.x) >= count) return;
  const bora_logprob own = shared.top[threadIdx.x];
  int rank = 0;
  for (int i = 0; i < count; ++i) {
    const uint32_t key = key_of(shared.top[i].logprob), own_key = key_of(own.logprob);
    rank += key > own_key || (key == own_key && shared.top[i].token < own.token);
  }
  top[rank] = {own.token, raw.logprob(own.logprob)};
}

// An output's mask. It allows every token if it has no words.
struct Mask {
  const uint32_t* words = nullptr;
  bool unbiased = false;

  __device__ __forceinline__ bool allows(int token) const {
    return !words || (words[token >> 5] >> (token & 31) & 1);
  }

  // The count may include bits past the vocabulary.
  __device__ __forceinline__ int count(SelectShared& shared, int vocabulary) const {
    int own = 0;
    for (int i = threadIdx.x; 32 * i < vocabulary; i += kSelectThreads) own += __popc(words[i]);
    return static_cast<int>(float_sum(shared, static_cast<float>(own)));
  }

  __device__ __forceinline__ int first(SelectShared& shared, int vocabulary) const {
    int i = threadIdx.x;
    while (32 * i < vocabulary && words[i] == 0) i += kSelectThreads;
    const int own = 32 * i < vocabulary ? 32 * i + __ffs(words[i]) - 1 : vocabulary;
    return min(block_min(shared, own), vocabulary - 1);
  }
};

// Sets `scores` to the logits with their mask, biases and penalties. The logits stay as they are,
// since the chosen token's logprob comes from them.
__device__ __forceinline__ void adjust(SampleShared& shared, const bora_step& step,
                                       const bora_output& output, const Mask& mask,
                                       const float* logits, float* scores, int vocabulary) {
  visit_scores<kSelectThreads>(logits, threadIdx.x, vocabulary, [&](int token, float logit) {
    scores[token] = mask.allows(token) ? logit : -INFINITY;
  });
  __syncthreads();
  for (int i = threadIdx.x; i < output.biases && !mask.unbiased; i += kSelectThreads) {
    const uint32_t* bias = step.words + output.first_bias_word + 2 * i;
    if (bias[0] < static_cast<uint32_t>(vocabulary)) scores[bias[0]] += __uint_as_float(bias[1]);
  }
  if (has_penalties(output)) penalize(shared.tally, step, output, scores, vocabulary);
  if (output.dry_multiplier > 0)
    penalize_repeats(shared.select, shared.tally, step, output, scores, vocabulary);
  __syncthreads();
}

// The least score that top-nσ keeps. Sums that overflow make it NaN or -infinity, and keep all.
__device__ __forceinline__ float sigma_floor(SelectShared& shared, const float* scores,
                                             int vocabulary, float largest, float n) {
  const auto visit_finite = [&](auto visit) {
    visit_scores<kSelectThreads>(scores, threadIdx.x, vocabulary, [&](int, float score) {
      if (score > -INFINITY) visit(score - largest);
    });
  };
  float count = 0, sum = 0, squares = 0;
  visit_finite([&](float distance) { ++count, sum += distance; });
  count = float_sum(shared, count);
  const float mean = float_sum(shared, sum) / count;
  visit_finite([&](float distance) { squares += (distance - mean) * (distance - mean); });
  return largest - n * sqrtf(float_sum(shared, squares) / count);
}

// A token's probability relative to the likeliest's, in units of 2^-40, or 0 if it has been cut.
struct Weigher {
  float largest, exponent_scale;
  uint32_t least_key = 0;

  __device__ __forceinline__ Amount operator()(float score) const {
    const float weight = ptx::exp2_approx((score - largest) * exponent_scale);
    if (key_of(score) < least_key || !(score <= largest)) return 0;
    // Shifting the mantissa avoids a conversion to 64 bits, which is very slow on sm_89.
    const uint32_t bits = __float_as_uint(fminf(weight, 1));
    return Amount{(bits & 0x7fffff) | 0x800000} << 17 >> min(127 - (bits >> 23), 63u);
  }
};

__device__ __forceinline__ Amount total_weight(SelectShared& shared, const Contenders& contenders,
                                               const Weigher& weigh) {
  Amount total = 0;
  contenders.each(shared, [&](int, float score) { total += weigh(score); });
  return block_sum(shared, total);
}

// Rounds down.
__device__ __forceinline__ Amount share_of(Amount total, float share) {
  return static_cast<Amount>(static_cast<double>(total) * share);
}

// Returns the key of the least score in the nucleus.
__device__ __forceinline__ uint32_t cut_top_p(SelectShared& shared, Contenders& contenders,
                                              const Weigher& weigh, float top_p) {
  const Amount total = total_weight(shared, contenders, weigh);
  const Amount target = min(total, max(share_of(total, top_p), Amount{1}));
  // All the tokens lighter than this weigh less together than the nucleus leaves out.
  const Amount bound = max((total - target) / contenders.end, Amount{1});
  contenders.try_listing(shared, [&](float score) { return weigh(score) >= bound; });
  return select_key(shared, 32, target,
                    [&](auto add) {
                      contenders.each(shared, [&](int, float score) {
                        const Amount weight = weigh(score);
                        add(key_of(score), weight >= bound ? weight : 0);
                      });
                    })
      .key;
}

// The largest score that XTC leaves.
__device__ __forceinline__ float xtc_ceiling(SelectShared& shared, const bora_step& step,
                                             const bora_output& output,
                                             const Contenders& contenders, Weigher weigh) {
  weigh.exponent_scale = kLog2E;
  const Amount needed = share_of(total_weight(shared, contenders, weigh), output.xtc_threshold);
  float ceiling = weigh.largest;
  contenders.each(shared, [&](int, float score) {
    if (score > -INFINITY && key_of(score) >= weigh.least_key && weigh(score) >= needed)
      ceiling = fminf(ceiling, score);
  });
  ceiling = -float_max(shared, -ceiling);
  bool spared = false;
  if (static_cast<int>(threadIdx.x) < output.protected_tokens) {
    const uint32_t token = step.words[output.first_protected_word + threadIdx.x];
    spared = token < static_cast<uint32_t>(contenders.end) && contenders.scores[token] > ceiling;
  }
  return float_max(shared, spared ? weigh.largest : ceiling);
}

// The least cumulative weight that exceeds the draw.
__device__ __forceinline__ Amount draw_target(Amount total, float uniform) {
  return min(total, share_of(total, uniform) + 1);
}

// Narrows a whole row to the thirty-second of it in which the draw falls, with a warp to weigh
// each, and returns the target within that part.
__device__ __forceinline__ Amount narrow_to_draw(SelectShared& shared, Contenders& row,
                                                 const Weigher& weigh, float uniform) {
  const int part = ceil_div(row.end, kSelectThreads) * kWarpSize;
  const int begin = threadIdx.x / kWarpSize * part;
  Amount own = 0;
  visit_scores<kWarpSize>(row.scores, begin + threadIdx.x % kWarpSize, min(begin + part, row.end),
                          [&](int, float score) { own += weigh(score); });
  const Amount weight = from_each_warp(shared, warp_sum(own)),
               cumulative = warp_inclusive_sum(weight);
  const Amount target = draw_target(__shfl_sync(kFullWarp, cumulative, kWarpSize - 1), uniform);
  const int chosen = __ffs(__ballot_sync(kFullWarp, cumulative >= target)) - 1;
  row.begin = chosen * part;
  row.end = min(row.begin + part, row.end);
  return target - __shfl_sync(kFullWarp, cumulative - weight, chosen);
}

__device__ __forceinline__ int choose(SelectShared& shared, const bora_step& step,
                                      const bora_output& output, const Mask& mask,
                                      const float* scores, int vocabulary, const Survey& found) {
  if (mask.words && found.largest == -INFINITY) return mask.first(shared, vocabulary);
  if (output.exponent_scale == 0 || fabsf(found.largest) == INFINITY) return found.best;
  Contenders contenders{scores, 0, vocabulary};
  Weigher weigh{found.largest, output.top_p_scale};
  // Otherwise top-k would count all the forbidden tokens, as ties, into one bin.
  if (mask.words && mask.count(shared, vocabulary) <= kListCapacity)
    contenders.try_listing(shared, [](float score) { return score > -INFINITY; });
  const int choices = contenders.is_listed() ? contenders.listed : vocabulary;
  if (output.top_k > 0 && output.top_k < choices) {
    weigh.least_key = select_kth(shared, contenders, output.top_k, found.thread_largest).key;
  }
  if (output.top_n_sigma > 0) {
    const float floor = sigma_floor(shared, scores, vocabulary, found.largest, output.top_n_sigma);
    weigh.least_key = max(weigh.least_key, key_of(floor));
    contenders.try_listing(shared, [&](float score) { return key_of(score) >= weigh.least_key; });
  }
  if (output.top_p < 1) weigh.least_key = cut_top_p(shared, contenders, weigh, output.top_p);
  weigh.least_key = max(weigh.least_key, key_of(found.largest - output.min_p_distance));
  if (output.xtc_threshold < 1)
    weigh.largest = xtc_ceiling(shared, step, output, contenders, weigh);
  weigh.exponent_scale = output.exponent_scale;
  const Amount target = contenders.is_listed()
                            ? draw_target(total_weight(shared, contenders, weigh), output.uniform)
                            : narrow_to_draw(shared, contenders, weigh, output.uniform);
  return select_token(shared, contenders, target, weigh);
}

template <bool kMasked>
__global__ void __launch_bounds__(kSelectThreads)
    sample_kernel(bora_step step, const float* all_logits, int width, int vocabulary, int first,
                  int end, const bora_masking* maskings) {
  SampleShared& shared = *shared_memory<SampleShared>();
#pragma unroll 1
  for (int index = first + blockIdx.x; index < min(end, step.header->outputs); index += gridDim.x) {
    const bora_output& output = step.outputs[index];
    bora_result& result = step.results[index];
    const float* logits = all_logits + static_cast<size_t>(index) * width;
    const Survey raw = survey(shared.select, logits, vocabulary);
    if (output.top_logprobs > 0)
      report_likeliest(shared, logits, vocabulary, raw, output.top_logprobs, result.top);
    if (const int token = output.given_token; token >= 0) {
      if (threadIdx.x == 0)
        result.chosen = {token, raw.logprob(token < vocabulary ? logits[token] : -INFINITY)};
      continue;
    }

    Mask mask;
    if (kMasked && maskings[index].mask > 0) {
      mask.words =
          step.masks + static_cast<size_t>(maskings[index].mask - 1) * ceil_div(vocabulary, 32);
      mask.unbiased = maskings[index].unbiased;
    }
    const float* scores = logits;
    Survey found = raw;
    if (mask.words || output.biases > 0 || has_penalties(output) || output.dry_multiplier > 0) {
      float* adjusted = step.scores + size_t{blockIdx.x} * vocabulary;
      adjust(shared, step, output, mask, logits, adjusted, vocabulary);
      scores = adjusted;
      found = survey(shared.select, scores, vocabulary);
    }
    const int token = choose(shared.select, step, output, mask, scores, vocabulary, found);
    if (threadIdx.x == 0) result.chosen = {token, raw.logprob(logits[token])};
  }
}

}  // namespace
}  // namespace bora

using namespace bora;

bora_status bora_sample(const bora_step* step, const float* logits, int width, int vocabulary,
                        int first, int end, const bora_masking* maskings, bora_stream stream) {
  const int outputs = end - first;
  if (outputs == 0) return cudaSuccess;
  const int blocks = outputs < step->sampling_blocks ? outputs : step->sampling_blocks;
  return launch("sample", maskings ? sample_kernel<true> : sample_kernel<false>,
                LaunchShape(blocks, kSelectThreads, sizeof(SampleShared)), stream, *step, logits,
                width, vocabulary, first, end, maskings);
}
