// Counters and planted faults. Lanes run one after another, so the n-th visit of each lane to one
// place in the code, since its warp last met, is taken to be one warp-wide instruction.
#include <algorithm>
#include <map>

#include "state.h"

namespace emu {

emu_counters counters;

namespace {

constexpr size_t kSectorBytes = 32;
constexpr int kBanks = 32;

struct Request {
  const void* addresses[32];
  size_t bytes;
};

struct Site {
  size_t visits[32];
  std::vector<Request> requests;
};

// By warp, then by place in the code and whether the memory is shared.
std::map<std::pair<const void*, bool>, Site> sites[kMaxThreads / 32];
bool counting;
std::string counted_kernel;

std::string planted_kernel;
emu_fault planted, active_fault;
int planted_argument;
std::vector<const void*> sites_reached;

bool running_kernel_is(const std::string& prefix) {
  return block.launch->name.rfind(prefix, 0) == 0;
}

// The distinct units of `unit` bytes that some lanes touch.
std::vector<uintptr_t> units_touched(const void* const* addresses, int lanes, size_t bytes,
                                     size_t unit) {
  std::vector<uintptr_t> units;
  for (int lane = 0; lane < lanes; ++lane) {
    const auto address = reinterpret_cast<uintptr_t>(addresses[lane]);
    if (address == 0) continue;
    for (uintptr_t u = address / unit; u <= (address + bytes - 1) / unit; ++u) units.push_back(u);
  }
  std::sort(units.begin(), units.end());
  units.erase(std::unique(units.begin(), units.end()), units.end());
  return units;
}

// The hardware serves 128 bytes a pass: a whole warp's words, or a half or a quarter of its
// vectors.
void count_shared(const Request& request) {
  ++counters.shared_requests;
  const int lanes = std::clamp<int>(4 * kBanks / request.bytes, 1, 32);
  for (int first = 0; first + lanes <= 32; first += lanes) {
    count_bank_conflicts(request.addresses + first, lanes, request.bytes);
  }
}

void count_sectors(const Request& request) {
  for (uintptr_t sector : units_touched(request.addresses, 32, request.bytes, kSectorBytes)) {
    ++find_allocation(reinterpret_cast<void*>(sector * kSectorBytes), 1)->traffic.sectors_read;
  }
}

}  // namespace

void begin_controls() {
  block.counted = counting && running_kernel_is(counted_kernel);
  counters.launches += block.counted;
  for (auto& warp_sites : sites) warp_sites.clear();
  active_fault = running_kernel_is(planted_kernel) ? planted : EMU_NO_FAULT;
  sites_reached.clear();
}

void count_access(const void* code, const void* address, size_t bytes, Access access) {
  const bool shared = is_shared(address);
  if (!shared && bytes > 0) {
    emu_traffic& traffic = find_allocation(address, bytes)->traffic;
    (access == Access::kRead ? traffic.bytes_read : traffic.bytes_written) += bytes;
  }
  if (!shared && access != Access::kRead) return;
  Site& site = sites[block.thread->id / 32][{code, shared}];
  const size_t visit = site.visits[lane()]++;
  if (visit == site.requests.size()) site.requests.emplace_back();
  Request& request = site.requests[visit];
  if (bytes > 0) request.addresses[lane()] = address;
  request.bytes = std::max(request.bytes, bytes);
}

void count_warp(unsigned warp) {
  for (const auto& [key, site] : sites[warp]) {
    for (const Request& request : site.requests)
      key.second ? count_shared(request) : count_sectors(request);
  }
  sites[warp].clear();
}

void count_bank_conflicts(const void* const* addresses, int lanes, size_t bytes) {
  int words[kBanks] = {}, passes = 1;
  for (uintptr_t word : units_touched(addresses, lanes, bytes, 4)) {
    passes = std::max(passes, ++words[word % kBanks]);
  }
  counters.bank_conflicts += passes - 1;
}

bool is_dropped(emu_fault fault, const void* site) {
  if (fault != active_fault) return false;
  const int number =
      std::find(sites_reached.begin(), sites_reached.end(), site) - sites_reached.begin();
  if (number == static_cast<int>(sites_reached.size())) sites_reached.push_back(site);
  return number == planted_argument;
}

int planted_overrun() { return active_fault == EMU_OVERRUN ? planted_argument : 0; }

bool is_refused(const std::string& kernel, bool in_capture) {
  const bool applies =
      planted == EMU_REFUSE_LAUNCH || (planted == EMU_REFUSE_CAPTURE && in_capture);
  return applies && kernel.rfind(planted_kernel, 0) == 0 && planted_argument-- <= 0;
}

}  // namespace emu

using namespace emu;

void emu_count(const char* kernel) {
  const std::lock_guard lock(host_mutex);
  counting = kernel != nullptr;
  if (!counting) return;
  counted_kernel = kernel;
  counters = {};
  reset_traffic();
}

emu_counters emu_read_counters() {
  const std::lock_guard lock(host_mutex);
  return counters;
}

emu_traffic emu_read_traffic(const void* address) {
  const std::lock_guard lock(host_mutex);
  const Allocation* allocation = find_allocation(address, 1);
  return allocation != nullptr ? allocation->traffic : emu_traffic{};
}

void emu_plant(const char* kernel, emu_fault fault, int argument) {
  const std::lock_guard lock(host_mutex);
  planted_kernel = kernel;
  planted = fault;
  planted_argument = argument;
}
