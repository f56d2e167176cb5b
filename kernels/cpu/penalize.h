// The penalties of package sampler, which read a sequence's history from its pages.
#ifndef BORA_PENALIZE_H
#define BORA_PENALIZE_H

#include "vector.h"

INLINE uint32_t token_at(const Cache* cache, const Row* row, int position) {
  size_t page = row->pages[position / PAGE_TOKENS];
  return cache->tokens[page * PAGE_TOKENS + position % PAGE_TOKENS];
}

INLINE bool has_penalties(const Output* output) {
  return output->repetition_penalty != 1 || output->presence_penalty != 0 ||
         output->frequency_penalty != 0;
}

// counts is scratch, indexed by token.
static void penalize(float* logits, uint32_t vocabulary, const Step* step, const Output* output,
                     int32_t* counts) {
  const Row* row = &step->rows[output->row];
  int first = max_int(output->repetition_penalty == 1 ? output->prompt_tokens : 0,
                      row->position + 1 - output->penalty_range);
  for (int p = first; p <= row->position; p++) {
    uint32_t token = token_at(&step->cache, row, p);
    if (token < vocabulary) counts[token] = 0;
  }
  for (int p = max_int(first, output->prompt_tokens); p <= row->position; p++) {
    uint32_t token = token_at(&step->cache, row, p);
    if (token < vocabulary) counts[token]++;
  }
  for (int p = first; p <= row->position; p++) {
    uint32_t token = token_at(&step->cache, row, p);
    if (token >= vocabulary || counts[token] < 0) continue;
    float logit = logits[token];
    logit = logit > 0 ? logit / output->repetition_penalty : logit * output->repetition_penalty;
    if (counts[token] > 0) {
      logit -= output->presence_penalty + output->frequency_penalty * counts[token];
    }
    logits[token] = logit;
    counts[token] = -1;
  }
}

// ---- DRY. sampler.Breakers lays out the table; `past` is the history, latest first. ----

enum { BREAKER_TAIL_BITS = 12 };

INLINE bool is_breaker(const uint32_t* table, uint32_t token) {
  return token / 32 < table[0] && table[2 + token / 32] >> token % 32 & 1;
}

// The length of the longest breaker that begins at past[age], or 0.
static int longest_breaker(const uint32_t* table, const uint32_t* past, int age) {
  const uint32_t *entry = table + 2 + table[0], *bounds = entry + table[1], head = past[age];
  for (int count = table[1]; count > 0;) {
    bool below = entry[count / 2] >> BREAKER_TAIL_BITS < head;
    if (below) entry += count / 2 + 1;
    count = (count - below) / 2;
  }
  int longest = is_breaker(table, head);
  for (; entry < bounds && *entry >> BREAKER_TAIL_BITS == head; entry++) {
    const uint32_t* bound = bounds + *entry % (1 << BREAKER_TAIL_BITS);
    int length = bound[1] - bound[0], i = 0;
    while (i < min_int(length, age) && table[bound[0] + i] == past[age - 1 - i]) i++;
    if (i == length) longest = max_int(longest, 1 + length);
  }
  return longest;
}

// The number of tokens after the breaker that begins last.
static int since_breaker(const uint32_t* table, const uint32_t* past, int count) {
  for (int age = 0; age < count; age++) {
    int length = longest_breaker(table, past, age);
    if (length > 0) return age + 1 - length;
  }
  return count;
}

// The Z algorithm: lengths[shift] is how far past agrees with past + shift. Returns the number of
// comparisons, which is below 2 * count.
static int find_repeats(int32_t* lengths, const uint32_t* past, int count) {
  int comparisons = 0;
  // The repeat that reaches furthest, up to end, has the shift known.
  for (int shift = 1, known = 0, end = 0; shift < count; shift++) {
    int length = shift < end ? min_int(lengths[shift - known], end - shift) : 0;
    while (shift + length < count && (comparisons++, past[length] == past[shift + length])) {
      length++;
    }
    lengths[shift] = length;
    if (shift + length > end) known = shift, end = shift + length;
  }
  return comparisons;
}

// longest is scratch, indexed by token. Returns find_repeats' comparisons.
static int penalize_repeats(float* logits, uint32_t vocabulary, const Step* step,
                            const Output* output, int32_t* longest, int thread) {
  const Row* row = &step->rows[output->row];
  int count = min_int(row->position + 1, output->dry_range), allowed = output->dry_allowed_length;
  int32_t* lengths = step->histories + (size_t)thread * 2 * step->max_context;
  uint32_t* past = (uint32_t*)lengths + step->max_context;
  for (int age = 0; age < count; age++) {
    past[age] = token_at(&step->cache, row, row->position - age);
  }
  int limit = since_breaker(output->breakers, past, count);
  if (limit < allowed) return 0;
  int comparisons = find_repeats(lengths, past, count), repeats = 0;
  // The repeats that count move to the front of both arrays, with the tokens that followed them.
  for (int shift = 1; shift < count; shift++) {
    uint32_t next = past[shift - 1];
    if (lengths[shift] < allowed || next >= vocabulary || is_breaker(output->breakers, next)) {
      continue;
    }
    longest[next] = 0;
    lengths[repeats] = min_int(lengths[shift], limit);
    past[repeats++] = next;
  }
  for (int i = 0; i < repeats; i++) longest[past[i]] = max_int(longest[past[i]], lengths[i]);
  for (int i = 0; i < repeats; i++) {
    if (longest[past[i]] < 0) continue;
    float growth = powf(output->dry_base, longest[past[i]] - allowed);
    logits[past[i]] -= fminf(output->dry_multiplier * growth, FLT_MAX);
    longest[past[i]] = -1;
  }
  return comparisons;
}

#endif
