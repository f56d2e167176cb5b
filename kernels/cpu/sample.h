// The sampling chain of package sampler, for one output per task.
#ifndef BORA_SAMPLE_H
#define BORA_SAMPLE_H

#include "call.h"
#include "penalize.h"
#include "select.h"

// Weights are summed in float over runs of this many, and the runs in double.
enum { WEIGHT_RUN = 256 };

// Sampler is a thread's scratch. Each array has room for the vocabulary and a vector more, but
// a request that sets top-k touches little of it.
typedef struct {
  Survey* survey;
  float *adjusted, *values, *weights;
  int32_t* ids;
  Pairs pairs;
} Sampler;

INLINE size_t sampler_array_length(int vocabulary) {
  return round_up(max_int(vocabulary, MAX_BUCKETS) + LANES, ROW_ALIGNMENT);
}

static size_t sample_scratch_bytes(int vocabulary) {
  return 6 * sampler_array_length(vocabulary) * sizeof(float) + sizeof(Survey);
}

static Sampler new_sampler(float* scratch, int vocabulary) {
  size_t n = sampler_array_length(vocabulary);
  return (Sampler){.adjusted = scratch,
                   .values = scratch + n,
                   .weights = scratch + 2 * n,
                   .ids = (int32_t*)(scratch + 3 * n),
                   .pairs = {scratch + 4 * n, scratch + 5 * n},
                   .survey = (Survey*)(scratch + 6 * n)};
}

// 2^x, or 0 where that is too small to matter.
INLINE Vec weight_of(Vec x) { return keep(x > -120, power_of_two(x, false)); }

static float log_sum_exp(const float* logits, int count, float largest) {
  double total = 0;
  for (int first = 0; first < count; first += WEIGHT_RUN) {
    Vec sum = {0};
    for (int i = first, end = min_int(count, first + WEIGHT_RUN); i < end; i += LANES) {
      sum += weight_of((load(logits + i) - largest) * LOG2_E);
    }
    total += sum_lanes(sum)[0];
  }
  return log(total);
}

// Sets top to the k largest logits, best first and the lower id among equals.
static void rank_largest(TokenValue* top, int k, const float* logits, int vocabulary,
                         const Sampler* sampler) {
  int count = list_largest(sampler->ids, sampler->values, logits, vocabulary, sampler->survey, k,
                           -INFINITY, sampler->pairs);
  for (int i = 0; i < count; i++) {
    int place = min_int(i, k);
    for (; place > 0 && top[place - 1].value < sampler->values[i]; place--) {
      if (place < k) top[place] = top[place - 1];
    }
    if (place < k) top[place] = (TokenValue){sampler->ids[i], sampler->values[i]};
  }
}

// Sums the finite logits' distances from center, or their squares, and counts those logits.
INLINE double sum_distances(const float* logits, int count, float center, bool squared,
                            int* finite) {
  double total = 0;
  Ints counts = {0};
  for (int first = 0; first < count; first += WEIGHT_RUN) {
    Vec sum = {0};
    for (int i = first, end = min_int(count, first + WEIGHT_RUN); i < end; i += LANES) {
      Vec logit = load(logits + i), distance = keep(logit > -INFINITY, logit - center);
      sum += squared ? distance * distance : distance;
      counts -= logit > -INFINITY;
    }
    total += sum_lanes(sum)[0];
  }
  if (finite) *finite = sum_lanes(to_floats(counts))[0];
  return total;
}

// The least logit that top-nσ keeps. Sums that overflow keep all.
static float sigma_floor(const float* logits, int count, float largest, float n) {
  int finite;
  double sum = sum_distances(logits, count, largest, false, &finite);
  double squares = sum_distances(logits, count, largest + sum / finite, true, NULL);
  return fmaxf(largest - n * sqrt(squares / finite), -INFINITY);
}

// Survivors is the tokens still in the draw, in order of id.
typedef struct {
  const float* logits;
  int count;
  float least, largest;  // the logits outside these are cut
  float factor;          // a weight is 2^((logit - largest) * factor)
} Survivors;

INLINE float factor_for(float temperature) { return fminf(LOG2_E / temperature, FLT_MAX); }

// Sets the weights, zero for the tokens that are cut, and returns their sum.
static double weigh_survivors(float* weights, Survivors survivors) {
  double total = 0;
  for (int first = 0; first < survivors.count; first += WEIGHT_RUN) {
    Vec sum = {0};
    for (int i = first, end = min_int(survivors.count, first + WEIGHT_RUN); i < end; i += LANES) {
      Vec logit = load(survivors.logits + i);
      Vec weight = weight_of((logit - survivors.largest) * survivors.factor);
      weight = keep((logit >= survivors.least) & (logit <= survivors.largest), weight);
      store(weights + i, weight);
      sum += weight;
    }
    total += sum_lanes(sum)[0];
  }
  return total;
}

static float top_p_threshold(Survivors survivors, float top_p, const Sampler* sampler) {
  double total = weigh_survivors(sampler->weights, survivors);
  // Tokens below this weigh less, all together, than the share that top-p drops.
  float negligible = (1 - top_p) * total / (2.0 * survivors.count);
  int count = 0;
  for (int i = 0; i < survivors.count; i++) {
    sampler->pairs.values[count] = survivors.logits[i];
    sampler->pairs.masses[count] = sampler->weights[i];
    count += sampler->weights[i] > negligible;
  }
  return select_threshold(sampler->pairs, count, top_p * total);
}

// The largest logit that XTC leaves. logits are those of the whole vocabulary.
static float xtc_ceiling(Survivors survivors, const float* logits, uint32_t vocabulary,
                         const Output* output, float* weights) {
  survivors.factor = LOG2_E;
  survivors.least = fmaxf(survivors.least, -FLT_MAX);
  float needed = output->xtc_threshold * weigh_survivors(weights, survivors);
  Vec lowest = splat(survivors.largest);
  for (int i = 0; i < survivors.count; i += LANES) {
    Vec logit = load(survivors.logits + i);
    Ints likely = (load(weights + i) >= needed) & (logit >= survivors.least);
    lowest = choose(likely & (logit < lowest), logit, lowest);
  }
  float ceiling = -max_lanes(-lowest)[0];
  for (int i = 0; i < output->protected_count; i++) {
    uint32_t token = output->protected_tokens[i];
    if (token < vocabulary && logits[token] > ceiling) return survivors.largest;
  }
  return ceiling;
}

// Returns the first index at which the weights' running sum exceeds goal. Should rounding keep
// it from doing so, the answer is the last index that has any weight.
static int draw(const float* weights, int count, double goal) {
  int i = 0;
  for (; i + WEIGHT_RUN < count; i += WEIGHT_RUN) {
    Vec sum = {0};
    for (int j = 0; j < WEIGHT_RUN; j += LANES) sum += load(weights + i + j);
    float run = sum_lanes(sum)[0];
    if (run > goal) break;
    goal -= run;
  }
  for (; i < count; i++) {
    if ((goal -= weights[i]) < 0) return i;
  }
  for (i = count - 1; i > 0 && weights[i] == 0;) i--;
  return i;
}

// Copies the logits that a mask allows, and sets the others to negative infinity.
static void copy_allowed(float* dst, const float* logits, int padded, const uint32_t* mask) {
  Words lane_bit;
  for (int lane = 0; lane < LANES; lane++) lane_bit[lane] = 1u << lane;
  for (int i = 0; i < padded; i += LANES) {
    Ints allowed = (lane_bit & (mask[i / 32] >> i % 32)) != 0;
    store(dst + i, choose(allowed, load(logits + i), splat(-INFINITY)));
  }
}

static int first_allowed(const uint32_t* mask, int vocabulary) {
  for (int i = 0; i < vocabulary; i += 32) {
    if (mask[i / 32]) return min_int(i + __builtin_ctz(mask[i / 32]), vocabulary - 1);
  }
  return 0;
}

// The sampler's survey must be of these logits.
static int choose_token(const float* logits, int vocabulary, const Output* output,
                        const Sampler* sampler) {
  float largest = sampler->survey->largest;
  if (output->mask && largest == -INFINITY) return first_allowed(output->mask, vocabulary);
  if (output->temperature == 0 || isinf(largest)) return first_equal(logits, vocabulary, largest);
  Survivors survivors = {.logits = logits,
                         .count = vocabulary,
                         .least = -INFINITY,
                         .largest = largest,
                         .factor = factor_for(output->top_p_temperature)};
  if (output->top_n_sigma > 0) {
    survivors.least = sigma_floor(logits, vocabulary, largest, output->top_n_sigma);
  }
  if (output->top_k > 0) {
    survivors.logits = sampler->values;
    survivors.count = list_largest(sampler->ids, sampler->values, logits, vocabulary,
                                   sampler->survey, output->top_k, -FLT_MAX, sampler->pairs);
    float kth = kth_largest(sampler->values, survivors.count, output->top_k, sampler->pairs);
    survivors.least = fmaxf(survivors.least, kth);
  }
  if (output->top_p < 1) survivors.least = top_p_threshold(survivors, output->top_p, sampler);
  survivors.least = fmaxf(survivors.least, largest - output->min_p_distance);
  if (output->xtc_threshold < 1) {
    survivors.largest = xtc_ceiling(survivors, logits, vocabulary, output, sampler->weights);
  }
  survivors.factor = factor_for(output->temperature);
  double total = weigh_survivors(sampler->weights, survivors);
  int index = draw(sampler->weights, survivors.count, output->uniform * total);
  return output->top_k > 0 ? sampler->ids[index] : index;
}

static void sample_task(const void* job, int index, int thread) {
  const Call* call = job;
  const Output* output = &call->step->outputs[index];
  Choice* choice = &call->step->choices[index];
  int vocabulary = call->op->argument, padded = round_up(vocabulary, LANES);
  Sampler sampler = new_sampler(thread_scratch(call->step, thread), vocabulary);
  float *logits = tensor_row(&call->op->dst, index), *adjusted = logits;
  for (int i = vocabulary; i < padded; i++) logits[i] = -INFINITY;

  survey_logits(sampler.survey, logits, padded, max_int(output->top_k, output->top_logprobs));
  float largest = sampler.survey->largest, log_total = log_sum_exp(logits, padded, largest);
  if (output->top_logprobs > 0) {
    rank_largest(choice->top, output->top_logprobs, logits, vocabulary, &sampler);
  }
  for (int i = 0; i < output->top_logprobs; i++) {
    choice->top[i].value = choice->top[i].value - largest - log_total;
  }
  if (output->given_token >= 0) {
    float logit = output->given_token < vocabulary ? logits[output->given_token] : -INFINITY;
    choice->chosen = (TokenValue){output->given_token, logit - largest - log_total};
    return;
  }

  if (output->mask || output->bias_count > 0 || has_penalties(output) ||
      output->dry_multiplier > 0) {
    adjusted = sampler.adjusted;
    if (output->mask) {
      copy_allowed(adjusted, logits, padded, output->mask);
    } else {
      memcpy(adjusted, logits, padded * sizeof(float));
    }
    for (int i = 0; i < output->bias_count; i++) {
      TokenValue bias = output->biases[i];
      if ((uint32_t)bias.token < (uint32_t)vocabulary) adjusted[bias.token] += bias.value;
    }
    if (has_penalties(output)) penalize(adjusted, vocabulary, call->step, output, sampler.ids);
    if (output->dry_multiplier > 0) {
      choice->dry_comparisons =
          penalize_repeats(adjusted, vocabulary, call->step, output, sampler.ids, thread);
    }
    survey_logits(sampler.survey, adjusted, padded, output->top_k);
  }
  int token = choose_token(adjusted, vocabulary, output, &sampler);
  choice->chosen = (TokenValue){token, logits[token] - largest - log_total};
}

#endif
