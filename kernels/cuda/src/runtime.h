// The C interface to the CUDA runtime: the card, memory, the stream, events and graphs. Calls act
// on the card that the calling thread opened.
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// A cudaError_t: 0 is success.
typedef int bora_status;
enum { BORA_OUT_OF_MEMORY = 2, BORA_NOT_READY = 600 };

// These are the runtime's own handles.
typedef struct CUstream_st* bora_stream;
typedef struct CUevent_st* bora_event;
typedef struct CUgraphExec_st* bora_graph;

typedef struct {
  char name[256];
  unsigned char uuid[16];
  int major, minor, multiprocessors;
  int shared_bytes_per_block, shared_bytes_per_multiprocessor;
  int64_t l2_bytes, total_bytes;
  // 1000 * major + 10 * minor. The driver's is the newest CUDA that it supports, or 0 without one.
  int driver_version, runtime_version;
} bora_card;

const char* bora_status_text(bora_status status);

// Sets the two versions of `card`, even if counting fails.
bora_status bora_count_cards(int* count, bora_card* card);
bora_status bora_open_card(int index, bora_card* card, bora_stream* stream);
// Makes the card current on the calling thread.
bora_status bora_select_card(int index);
bora_status bora_new_stream(bora_stream* stream);
bora_status bora_close_stream(bora_stream stream);
bora_status bora_synchronize(bora_stream stream);

bora_status bora_free_bytes(int64_t* bytes);
bora_status bora_allocate(void** memory, int64_t bytes);
bora_status bora_free(void* memory);
bora_status bora_allocate_pinned(void** memory, int64_t bytes);
bora_status bora_free_pinned(void* memory);
// Page-locks memory that the caller has mapped. One copy must stay within one such block.
bora_status bora_pin(void* memory, int64_t bytes);
bora_status bora_unpin(void* memory);

// All four are ordered on the stream. Pinned memory is in use until the stream gets there.
bora_status bora_upload(void* device, const void* host, int64_t bytes, bora_stream stream);
bora_status bora_download(void* host, const void* device, int64_t bytes, bora_stream stream);
bora_status bora_copy(void* dst, const void* src, int64_t bytes, bora_stream stream);
bora_status bora_fill(void* device, int byte, int64_t bytes, bora_stream stream);

bora_status bora_new_event(bora_event* event, int timed);
bora_status bora_free_event(bora_event event);
bora_status bora_record(bora_event event, bora_stream stream);
bora_status bora_await(bora_event event);
// Returns BORA_NOT_READY until the event has happened.
bora_status bora_poll(bora_event event);
// Makes the stream's later work wait for the event as it was last recorded.
bora_status bora_follow(bora_stream stream, bora_event event);
bora_status bora_elapsed(float* milliseconds, bora_event start, bora_event end);

bora_status bora_begin_capture(bora_stream stream);
bora_status bora_end_capture(bora_stream stream, bora_graph* graph);
bora_status bora_replay(bora_graph graph, bora_stream stream);
bora_status bora_free_graph(bora_graph graph);

#ifdef __cplusplus
}
#endif
