// Vector clocks, which say whether one access to shared memory is ordered before another.
//
// The agents are the threads, then one per warpgroup (its wgmma unit), then one per mbarrier (the TMA loads it
// tracks). Entry i of a clock is the last moment of agent i that is known to be in the past.
#pragma once
#include <string.h>

#include "lanes.h"

constexpr u32 MAX_WARPS = 32;
constexpr u32 MAX_WARPGROUPS = MAX_WARPS / 4;
constexpr u32 MAX_MBARRIERS = 64;
constexpr u32 MAX_AGENTS = 32 * MAX_WARPS + MAX_WARPGROUPS + MAX_MBARRIERS;

struct Clock {
  u32 size;
  u32 times[MAX_AGENTS];

  void reset(u32 agents) {
    size = agents;
    memset(times, 0, size * sizeof(u32));
  }

  void assign(const Clock& other) {
    size = other.size;
    memcpy(times, other.times, size * sizeof(u32));
  }

  __attribute__((noinline)) void join(const Clock& other) {
    u32 count = size;
#pragma omp simd
    for (u32 i = 0; i < count; i++) times[i] = times[i] > other.times[i] ? times[i] : other.times[i];
  }
};

// The clocks of a warp's 32 threads. Lanes that have synchronised alike share one, and nearly always all do.
class WarpClocks {
 public:
  void reset(u32 warp_index, u32 agents) {
    first_agent = 32 * warp_index;
    fill_lanes(own_times, ALL_LANES, 1u);
    clocks[0].reset(agents);
    merge();
  }

  u32 now(int lane) const { return own_times[lane]; }

  bool has_seen(int lane, u32 agent, u32 time) const {
    return time <= clocks[group_of[lane]].times[agent] || agent == first_agent + lane;
  }

  // Publish the past of these lanes.
  void release(u32 mask, Clock& into) {
    for (u32 group = 0; group < group_count; group++) {
      if (members[group] & mask) into.join(clocks[group]);
    }
    copy_lanes(into.times + first_agent, mask, own_times);
    for (int lane : Lanes{mask}) own_times[lane]++;
  }

  void acquire(u32 mask, const Clock& from) {
    for (u32 group = 0, count = group_count; group < count; group++) {
      u32 acquiring = members[group] & mask;
      if (acquiring) clocks[acquiring == members[group] ? group : split(group, acquiring)].join(from);
    }
  }

  // Acquire a clock into which the same lanes have just released, so that it holds all they know.
  void adopt(u32 mask, u32 live, const Clock& from) {
    if (live & ~mask) return acquire(mask, from);
    clocks[0].assign(from);
    merge();
  }

  // All lanes have waited for an asynchronous unit.
  void observe(u32 agent, u32 time) {
    for (u32 group = 0; group < group_count; group++) clocks[group].times[agent] = time;
  }

 private:
  void merge() {
    group_count = 1;
    members[0] = ALL_LANES;
    memset(group_of, 0, sizeof group_of);
  }

  u32 split(u32 group, u32 leaving) {
    u32 added = group_count++;
    members[group] &= ~leaving;
    members[added] = leaving;
    clocks[added].assign(clocks[group]);
    for (int lane : Lanes{leaving}) group_of[lane] = added;
    return added;
  }

  u32 first_agent;
  u32 group_count;
  u32 own_times[32];
  u32 members[32];
  u8 group_of[32];
  Clock clocks[32];
};
