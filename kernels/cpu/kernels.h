// The kernels, written once over vector.h and compiled once for each path. PATH is its name.
#ifndef BORA_KERNELS_H
#define BORA_KERNELS_H

#include "attention.h"
#include "call.h"
#include "inputs.h"
#include "kv.h"
#include "pack.h"
#include "peak.h"
#include "product.h"
#include "rows.h"
#include "sample.h"

static void embed_task(const void* job, int index, int thread) {
  const Call* call = job;
  const Op* op = call->op;
  const Row* row = &call->step->rows[index];
  float* dst = tensor_row(&op->dst, index);
  int padded = round_up(op->dst.width, LANES);
  read_row(dst, op->tokens, row->token, padded);
  if (!op->positions) return;
  float* position = thread_scratch(call->step, thread);
  read_row(position, op->positions, row->position, padded);
  for (int i = 0; i < padded; i += LANES) store(dst + i, load(dst + i) + load(position + i));
}

static void gather(const Call* call) {
  const Op* op = call->op;
  for (int i = 0; i < call->rows; i++) {
    memcpy(tensor_row(&op->dst, i), tensor_row(&op->src, call->step->outputs[i].row),
           op->dst.width * sizeof(float));
  }
}

static void run(const Step* step) {
  uint64_t serial = step->number * step->op_count;
  Attending attending = {0};
  bora_pool_run(step->pool, begin_row_task, step, step->row_count);
  for (const Op* op = step->ops; op < step->ops + step->op_count; op++) {
    Call call = {step, op, op->dst.per_output ? step->output_count : step->row_count, ++serial};
    switch (op->kind) {
      case OP_EMBED:
        bora_pool_run(step->pool, embed_task, &call, call.rows);
        break;
      case OP_APPLY:
        apply(&call);
        break;
      case OP_ATTEND:
        attend(&attending, &call);
        break;
      case OP_GATHER:
        gather(&call);
        break;
      case OP_SAMPLE:
        if (!step->held) bora_pool_run(step->pool, sample_task, &call, call.rows);
        break;
    }
  }
}

static void resume(const Step* step) {
  Call call = {step, &step->ops[step->op_count - 1], step->output_count, 0};
  bora_pool_run(step->pool, sample_task, &call, call.rows);
}

static size_t op_scratch_bytes(const Op* op) {
  switch (op->kind) {
    case OP_EMBED:
      return op->dst.stride * sizeof(float);
    case OP_APPLY:
      return product_scratch_bytes(op->linear);
    case OP_ATTEND:
      return sizeof(Queries);
    case OP_SAMPLE:
      return sample_scratch_bytes(op->argument);
  }
  return 0;
}

static size_t scratch_bytes(const Op* op) { return CACHE_LINE + op_scratch_bytes(op); }

const Path PATH = {.lanes = LANES,
                   .run = run,
                   .resume = resume,
                   .convert = convert,
                   .panel_bytes = panel_bytes,
                   .conversion_bytes = conversion_bytes,
                   .input_bytes = input_bytes,
                   .scratch_bytes = scratch_bytes,
                   .run_peak = run_peak};

#endif
