// Finds the largest of many logits without sorting them. Arrays are padded to whole vectors.
#ifndef BORA_SELECT_H
#define BORA_SELECT_H

#include "vector.h"

// Pairs is a list that select_threshold may reorder and overwrite.
typedef struct {
  float *values, *masses;
} Pairs;

// Returns the largest value such that those no smaller have a mass of at least goal, or the
// smallest value if they all fall short. The loops have no branch that the data decide.
static float select_threshold(Pairs list, int count, double goal) {
  float pivot = -INFINITY;
  for (uint32_t random = 1; count > 0;) {
    random = random * 1664525 + 1013904223;
    pivot = list.values[(uint64_t)random * count >> 32];
    double above = 0, equal = 0;
    for (int i = 0; i < count; i++) {
      above += list.masses[i] * (list.values[i] > pivot);
      equal += list.masses[i] * (list.values[i] == pivot);
    }
    bool higher = above >= goal;
    if (!higher && above + equal >= goal) break;
    if (!higher) goal -= above + equal;
    int kept = 0;
    for (int i = 0; i < count; i++) {
      float value = list.values[kept] = list.values[i];
      list.masses[kept] = list.masses[i];
      kept += higher ? value > pivot : value < pivot;
    }
    count = kept;
  }
  return pivot;
}

static float kth_largest(const float* values, int count, int k, Pairs scratch) {
  for (int i = 0; i < count; i++) {
    scratch.values[i] = values[i];
    scratch.masses[i] = 1;
  }
  return select_threshold(scratch, count, k);
}

// Survey is the largest logit of each bucket, where token i is in bucket i % buckets. The k-th
// largest of them is a close lower bound on the k-th largest logit.
typedef struct {
  float peaks[MAX_BUCKETS], largest;
  int buckets;
} Survey;

// Also replaces each NaN by negative infinity.
static void survey_logits(Survey* survey, float* logits, int count, int k) {
  int buckets = survey->buckets = min_int(round_up(4 * k + 64, LANES), MAX_BUCKETS);
  Vec lowest = splat(-INFINITY), largest = lowest;
  for (int i = 0; i < buckets; i += LANES) store(survey->peaks + i, lowest);
  for (int first = 0; first < count; first += buckets) {
    for (int i = 0, end = min_int(buckets, count - first); i < end; i += LANES) {
      Vec v = maximum(load(logits + first + i), lowest);
      store(logits + first + i, v);
      store(survey->peaks + i, maximum(v, load(survey->peaks + i)));
    }
  }
  for (int i = 0; i < buckets; i += LANES) largest = maximum(largest, load(survey->peaks + i));
  survey->largest = max_lanes(largest)[0];
}

// Lists, in order of id, a few more than the k largest logits and their equals, but none below
// least. It returns their number, and pads values.
static int list_largest(int32_t* ids, float* values, const float* logits, int vocabulary,
                        const Survey* survey, int k, float least, Pairs scratch) {
  float bound =
      k <= survey->buckets ? kth_largest(survey->peaks, survey->buckets, k, scratch) : -INFINITY;
  bound = fmaxf(bound, least);
  int count = 0;
  for (int i = 0; i < vocabulary; i += LANES) {
    for (unsigned bits = lane_bits(load(logits + i) >= bound); bits; bits &= bits - 1) {
      int id = ids[count] = i + __builtin_ctz(bits);
      values[count] = logits[id];
      count += id < vocabulary;
    }
  }
  store(values + count, splat(-INFINITY));
  return count;
}

static int first_equal(const float* values, int count, float wanted) {
  for (int i = 0; i < count; i += LANES) {
    unsigned bits = lane_bits(load(values + i) == wanted);
    if (bits) return i + __builtin_ctz(bits);
  }
  return 0;
}

#endif
