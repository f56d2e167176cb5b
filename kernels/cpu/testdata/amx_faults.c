// Commits each fault that amx_model.h must catch, in a process of its own. .ci/checks/cpu.sh runs
// it.
#include <sys/wait.h>
#include <unistd.h>

#include "amx_model.h"

typedef enum { USUAL, UNCONFIGURED, RELEASED, SAME_TILE } Order;

// A product of tiles 0, 1 and 2, each 16 rows of 64 bytes, with one byte of the configuration set.
typedef struct {
  int offset, value;
  Order order;
  const char* fault;
} Case;

static const Case cases[] = {
    {0, 1, USUAL, ""},
    {0, 0, USUAL, "not configured"},
    {0, 2, USUAL, "no such palette"},
    {1, 16, USUAL, "start row"},
    {2, 1, USUAL, "reserved"},
    {32, 64, USUAL, "reserved"},
    {56, 16, USUAL, "reserved"},
    {16, 68, USUAL, "too large"},
    {17, 1, USUAL, "too large"},
    {48, 17, USUAL, "too large"},
    {51, 16, USUAL, "only one of its sizes"},
    {18, 62, USUAL, "whole words"},
    {16, 32, USUAL, "do not match"},
    {49, 8, USUAL, "do not match"},
    {50, 8, USUAL, "do not match"},
    {0, 1, UNCONFIGURED, "not configured"},
    {0, 1, RELEASED, "not configured"},
    {0, 1, SAME_TILE, "twice"},
};

static void multiply(const Case* c) {
  uint8_t config[64] = {[0] = 1, [16] = 64, 0, 64, 0, 64, [48] = 16, 16, 16};
  static const uint8_t zeros[16][64];
  config[c->offset] = c->value;
  if (c->order != UNCONFIGURED) CONFIGURE_TILES(config);
  if (c->order == RELEASED) RELEASE_TILES();
  LOAD_TILE(1, zeros, 64);
  DOT_TILES(0, 1, c->order == SAME_TILE ? 1 : 2);
}

static bool ends_as_expected(const Case* c) {
  int ends[2], status;
  if (pipe(ends)) return false;
  if (fork() == 0) {
    dup2(ends[1], STDERR_FILENO);
    multiply(c);
    _Exit(EXIT_SUCCESS);
  }
  close(ends[1]);
  char said[128] = "";
  return wait(&status) > 0 && read(ends[0], said, sizeof said - 1) >= 0 &&
         (status != 0) == (*c->fault != 0) && strstr(said, c->fault);
}

int main(void) {
  int failures = 0;
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    if (ends_as_expected(&cases[i])) continue;
    fprintf(stderr, "case %zu does not end with the fault \"%s\"\n", i, cases[i].fault);
    failures++;
  }
  return failures > 0;
}
