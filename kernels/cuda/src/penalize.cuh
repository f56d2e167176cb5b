// The penalties of package sampler, which read a sequence's history from its pages. All threads
// of the block call each function together.
#pragma once

#include <cfloat>
#include <climits>

#include "pages.cuh"
#include "select.cuh"

namespace bora {

// The vocabulary is penalized in windows of this many tokens.
constexpr int kPenaltyWindow = 8192;

// Gathers a word for each token, in shared memory. For each i from first up to end,
// note(i, word) changes the word of token_of(i) atomically. Then each token whose word is not 0
// gets the score penalized(token, score, word).
template <typename TokenOf, typename Note, typename Penalized>
__device__ __forceinline__ void tally(uint32_t* words, float* scores, int vocabulary, int first,
                                      int end, TokenOf token_of, Note note, Penalized penalized) {
#pragma unroll 1
  for (int window = 0; window < vocabulary; window += kPenaltyWindow) {
    const int size = min(kPenaltyWindow, vocabulary - window);
    for (int i = threadIdx.x; i < size; i += kSelectThreads) words[i] = 0;
    __syncthreads();
    for (int i = first + threadIdx.x; i < end; i += kSelectThreads) {
      const int place = token_of(i) - window;
      if (place >= 0 && place < size) note(i, &words[place]);
    }
    __syncthreads();
    for (int i = threadIdx.x; i < size; i += kSelectThreads) {
      if (words[i] != 0) scores[window + i] = penalized(window + i, scores[window + i], words[i]);
    }
  }
}

__device__ __forceinline__ int token_at(const bora_step& step, const bora_row& row, int position) {
  const uint32_t page = entry_page(step.words[listed_slot(row, position) / kPageTokens]);
  return page_tokens(step, page)[position % kPageTokens];
}

__device__ __forceinline__ bool has_penalties(const bora_output& output) {
  return output.repetition_penalty != 1 || output.presence_penalty != 0 ||
         output.frequency_penalty != 0;
}

__device__ __forceinline__ void penalize(uint32_t* words, const bora_step& step,
                                         const bora_output& output, float* scores, int vocabulary) {
  // A token's word says whether the prompt holds it, and how often the reply does.
  constexpr uint32_t kInPrompt = 0x80000000;
  const bora_row row = step.rows[output.row];
  // Only the repetition penalty looks at the prompt.
  const int first = max(output.repetition_penalty != 1 ? 0 : output.prompt_tokens,
                        row.position + 1 - output.penalty_range);
  tally(
      words, scores, vocabulary, first, row.position + 1,
      [&](int position) { return token_at(step, row, position); },
      [&](int position, uint32_t* word) {
        position < output.prompt_tokens ? atomicOr(word, kInPrompt) : atomicAdd(word, 1u);
      },
      [&](int, float score, uint32_t word) {
        const uint32_t in_reply = word & ~kInPrompt;
        // The intrinsics keep the compiler from fusing what the reference rounds.
        score = score > 0 ? score / output.repetition_penalty
                          : __fmul_rn(score, output.repetition_penalty);
        if (in_reply == 0) return score;
        return score - (output.presence_penalty + __fmul_rn(output.frequency_penalty, in_reply));
      });
}

// ---- DRY. sampler.Breakers lays out the table; `past` is the history, latest first. ----

__device__ __forceinline__ bool is_breaker(const uint32_t* table, uint32_t token) {
  return token / 32 < table[0] && (table[2 + token / 32] >> token % 32 & 1);
}

// The length of the longest breaker that begins at past[age], or 0.
__device__ __forceinline__ int longest_breaker(const uint32_t* table, const int* past, int age) {
  constexpr int kTailBits = 12;
  const uint32_t head = past[age], end = 2 + table[0] + table[1];
  uint32_t entry = 2 + table[0];
  for (uint32_t above = end; entry < above;) {
    const uint32_t middle = (entry + above) / 2;
    table[middle] >> kTailBits < head ? entry = middle + 1 : above = middle;
  }
  int longest = is_breaker(table, head);
  for (; entry < end && table[entry] >> kTailBits == head; ++entry) {
    const uint32_t bound = end + table[entry] % (1 << kTailBits);
    const int tail = table[bound], length = table[bound + 1] - tail;
    int equal = 0;
    while (equal < min(length, age) &&
           static_cast<int>(table[tail + equal]) == past[age - 1 - equal])
      ++equal;
    if (equal == length) longest = max(longest, 1 + length);
  }
  return longest;
}

// The number of tokens after the breaker that begins last.
__device__ __forceinline__ int since_breaker(SelectShared& shared, const uint32_t* table,
                                             const int* past, int count) {
#pragma unroll 1
  for (int first = 0; first < count; first += kSelectThreads) {
    const int age = first + threadIdx.x;
    const int length = age < count ? longest_breaker(table, past, age) : 0;
    // The thread goes above the length, which is at most 64.
    const int latest = block_min(shared, length > 0 ? threadIdx.x << 8 | length : INT_MAX);
    if (latest != INT_MAX) return first + (latest >> 8) + 1 - (latest & 0xff);
  }
  return count;
}

// The first place, from `from` on, at which past differs from what lies `shift` before, or count.
__device__ __forceinline__ int end_of_repeat(SelectShared& shared, const int* past, int count,
                                             int shift, int from) {
#pragma unroll 1
  for (;; from += kSelectThreads) {
    const int i = from + threadIdx.x;
    const int end = block_min(shared, i >= count || past[i] != past[i - shift] ? i : INT_MAX);
    if (end != INT_MAX) return end;
  }
}

// Sets lengths[shift] to how far past agrees with past + shift, up to limit. It is the Z
// algorithm, with a thread to a shift. A thread makes at most kPatience comparisons. The first
// that needs more has the block follow its repeat to the end, and the shifts within that repeat
// read their lengths off earlier ones. So a round settles kSelectThreads shifts or moves `end` on
// by kPatience, and time is linear.
__device__ __forceinline__ void find_repeats(SelectShared& shared, int* lengths, const int* past,
                                             int count, int limit) {
  constexpr int kPatience = 32;
  // past has this period up to end, and no further.
  int period = 1, end = 0;
#pragma unroll 1
  for (int first = 1; first < count;) {
    const int shift = first + threadIdx.x, most = min(limit, count - shift);
    bool unfinished = false;
    if (shift < count) {
      int length = max(end - shift, 0);
      const int earlier = length == 0 ? 0 : shift % period ? lengths[shift % period] : INT_MAX;
      if (earlier == length) {
        const int stop = min(most, length + kPatience);
        while (length < stop && past[length] == past[shift + length]) ++length;
        unfinished = length == stop && stop < most;
      } else {
        length = min(length, earlier);
      }
      lengths[shift] = min(length, most);
    }
    const int next = block_min(shared, unfinished ? shift : INT_MAX);
    if (next == INT_MAX) {
      first += kSelectThreads;
      continue;
    }
    period = next;
    first = next + 1;
    end = end_of_repeat(shared, past, count, period, max(end, period) + kPatience);
    if (threadIdx.x == 0) lengths[period] = min(end - period, limit);
  }
  __syncthreads();
}

__device__ __forceinline__ void penalize_repeats(SelectShared& shared, uint32_t* words,
                                                 const bora_step& step, const bora_output& output,
                                                 float* scores, int vocabulary) {
  const bora_row row = step.rows[output.row];
  const int count = min(row.position + 1, output.dry_range), allowed = output.dry_allowed_length;
  const uint32_t* table = step.words + output.first_breaker_word;
  int* past = step.histories + size_t{blockIdx.x} * 2 * step.max_context;
  int* lengths = past + step.max_context;
  for (int age = threadIdx.x; age < count; age += kSelectThreads)
    past[age] = token_at(step, row, row.position - age);
  __syncthreads();
  const int limit = since_breaker(shared, table, past, count);
  if (limit < allowed) return;
  find_repeats(shared, lengths, past, count, limit);

  // At most steps nothing repeats.
  int first = 1 + threadIdx.x;
  while (first < count && lengths[first] < allowed) first += kSelectThreads;
  first = block_min(shared, first);
  if (first >= count) return;
  // A token's word is the exponent of its penalty, plus one.
  tally(
      words, scores, vocabulary, first, count,
      [&](int shift) { return lengths[shift] < allowed ? -1 : past[shift - 1]; },
      [&](int shift, uint32_t* word) {
        atomicMax(word, static_cast<uint32_t>(lengths[shift] - allowed + 1));
      },
      [&](int token, float score, uint32_t word) {
        if (is_breaker(table, token)) return score;
        const float growth = exp2f(output.dry_log2_base * (word - 1));
        return score - fminf(output.dry_multiplier * growth, FLT_MAX);
      });
}

}  // namespace bora
