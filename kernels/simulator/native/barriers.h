// Block barriers, mbarriers and the proxy fence.
#pragma once
#include "addresses.h"
#include "races.h"
#include "warp.h"

// Gives the lanes that wait at a bar.red its result.
static void deliver_votes(Warp& warp, const Barrier& barrier) {
  for (u32 rest = barrier.waiting[warp.index]; rest;) {
    Step step = stopped_step(warp, rest);
    rest &= ~step.mask;
    if (!step.has_output(0)) continue;
    Variant mode = step.instruction.variant;
    u32 result = mode == AND ? barrier.votes == barrier.arrived : mode == OR ? barrier.votes != 0 : barrier.votes;
    fill_lanes(step.output(0), step.mask, result);
  }
}

static void open_if_full(Block& block, Barrier& barrier) {
  if (!barrier.arrived || barrier.arrived < (barrier.expected ? barrier.expected : block.live_threads)) return;
  for (u32 i = 0; i < block.warp_count; i++) {
    Warp& warp = block.warps[i];
    if (barrier.waiting[i]) warp.clocks.adopt(barrier.waiting[i], warp.live, barrier.clock);
    deliver_votes(warp, barrier);
    warp.ready |= barrier.waiting[i];
  }
  barrier.arrived = 0;
}

// Inputs: barrier number [, thread count]. Of bar.red, which has an output: barrier number, predicate.
static void barrier(Step& step) {
  bool reduces = step.has_output(0);
  bool has_count = step.has_input(1) && !reduces;
  for (u32 rest = step.mask; rest;) {
    int lane = first_lane(rest);
    u32 number = step.input(0)[lane];
    u32 expected = has_count ? step.input(1)[lane] : 0;
    u32 arriving = rest & lanes_equal(step.input(0), number);
    if (has_count) arriving &= lanes_equal(step.input(1), expected);
    rest &= ~arriving;
    if (number >= BARRIER_COUNT) step.fail(lane, "barrier: a block has barriers 0 to 15, but this is %u", number);
    Barrier& barrier = step.block.barriers[number];
    if (!barrier.arrived) {
      barrier.expected = expected;
      barrier.votes = 0;
      barrier.clock.reset(step.block.agent_count);
      memset(barrier.waiting, 0, sizeof barrier.waiting);
    }
    if (barrier.expected != expected) step.fail(lane, "barrier: threads disagree on the count");
    barrier.arrived += lane_count(arriving);
    if (reduces) barrier.votes += lane_count(arriving & step.warp.holds(step.input_operand(1)));
    step.warp.clocks.release(arriving, barrier.clock);
    if (step.instruction.variant != ARRIVE) {
      barrier.waiting[step.warp.index] |= arriving;
      step.warp.ready &= ~arriving;
    }
    open_if_full(step.block, barrier);
  }
}

static void exit_thread(Step& step) {
  step.warp.live &= ~step.mask;
  step.warp.ready &= ~step.mask;
  step.block.live_threads -= lane_count(step.mask);
  for (Barrier& barrier : step.block.barriers) open_if_full(step.block, barrier);
}

static MBarrier* find_mbarrier(Block& block, u32 address) {
  for (u32 i = 0; i < block.mbarrier_count; i++) {
    if (block.mbarriers[i].address == address) return &block.mbarriers[i];
  }
  return nullptr;
}

// The mbarrier at an address, whose initialisation the lanes of `mask` must have seen.
static MBarrier& use_mbarrier(const Step& step, u32 mask, u32 address) {
  MBarrier* found = find_mbarrier(step.block, address);
  if (!found || !found->valid) step.fail(first_lane(mask), "mbarrier: none is initialised at 0x%x", address);
  const Cell& cell = *cells_of(step.block.shadow, address, 8).first;
  for (int lane : Lanes{mask}) check_read(step, lane, cell);
  return *found;
}

// A phase ends when no arrival is pending and every expected byte has landed.
static void end_phase_if_done(Block& block, MBarrier& mbarrier) {
  if (mbarrier.pending || mbarrier.pending_bytes) return;
  mbarrier.phase++;
  mbarrier.pending = mbarrier.expected;
  mbarrier.released.assign(mbarrier.arriving);
  mbarrier.awaited = false;
  for (u32 i = 0; i < block.warp_count; i++) {
    block.warps[i].ready |= mbarrier.waiting[i];
    mbarrier.waiting[i] = 0;
  }
}

static MBarrier& add_mbarrier(const Step& step, int lane, u32 address) {
  Block& block = step.block;
  if (block.mbarrier_count == MAX_MBARRIERS) step.fail(lane, "unsupported: more than %u mbarriers", MAX_MBARRIERS);
  MBarrier& mbarrier = block.mbarriers[block.mbarrier_count];
  mbarrier.address = address;
  mbarrier.agent = block.first_unit() + MAX_WARPGROUPS + block.mbarrier_count++;
  mbarrier.awaited = false;
  mbarrier.loads.resize(0);
  mbarrier.arriving.reset(block.agent_count);
  mbarrier.released.reset(block.agent_count);
  memset(mbarrier.waiting, 0, sizeof mbarrier.waiting);
  return mbarrier;
}

// Inputs: address, arrival count.
static void mbarrier_init(Step& step) {
  for (int lane : Lanes{step.mask}) {
    u32 address = locate_shared(step, lane, step.address(0, lane), 8, 8);
    u32 count = step.input(1)[lane];
    if (count < 1 || count >= 1 << 20) step.fail(lane, "mbarrier: the count must be 1 to 2^20 - 1, not %u", count);
    track_write(step, lane, address, 8, SAME_VALUE);
    memset(step.block.shared + address, 0xff, 8);  // the object is opaque
    MBarrier* known = find_mbarrier(step.block, address);
    MBarrier& mbarrier = known ? *known : add_mbarrier(step, lane, address);
    mbarrier.valid = true;
    mbarrier.expected = count;
    mbarrier.pending = count;
    mbarrier.pending_bytes = 0;
    mbarrier.phase = 0;
  }
}

static void mbarrier_inval(Step& step) {
  for (int lane : Lanes{step.mask}) use_mbarrier(step, 1u << lane, step.address(0, lane)).valid = false;
}

// Inputs: address [, arrival count]. With .expect_tx: address, bytes.
static void mbarrier_arrive(Step& step) {
  bool expects_bytes = step.instruction.variant == EXPECT_TX;
  for (int lane : step.lanes_in_order()) {
    MBarrier& mbarrier = use_mbarrier(step, 1u << lane, step.address(0, lane));
    u32 amount = step.has_input(1) ? step.input(1)[lane] : 1;
    u32 arrivals = expects_bytes ? 1 : amount;
    if (arrivals > u32(mbarrier.pending)) step.fail(lane, "mbarrier: more arrivals than its count");
    if (expects_bytes) mbarrier.pending_bytes += amount;
    mbarrier.pending -= arrivals;
    step.warp.clocks.release(1u << lane, mbarrier.arriving);
    end_phase_if_done(step.block, mbarrier);
  }
}

// Inputs: address, parity. It succeeds while the phase in progress has the other parity, so 1 passes on a fresh one.
static void mbarrier_wait(Step& step) {
  Warp& warp = step.warp;
  for (u32 rest = step.mask; rest;) {
    u32 address = step.address(0, first_lane(rest));
    u32 polling = 0;
    for (int lane : Lanes{rest}) polling |= u32(u32(step.address(0, lane)) == address) << lane;
    rest &= ~polling;
    MBarrier& mbarrier = use_mbarrier(step, polling, address);
    u32 odd = lanes_true(step.input(1));
    u32 passed = polling & (mbarrier.phase & 1 ? ~odd : odd);
    u32 failed = polling & ~passed;
    u32 spinning = failed & lanes_equal(warp.failed_poll, step.pc);  // a first failure may be a mere test
    warp.clocks.acquire(passed, mbarrier.released);
    fill_lanes(step.output(0), passed, 1u);
    fill_lanes(step.output(0), failed, 0u);
    fill_lanes(warp.failed_poll, passed, ~0u);
    fill_lanes(warp.failed_poll, failed, step.pc);
    warp.ready &= ~spinning;
    mbarrier.waiting[warp.index] |= spinning;
    mbarrier.awaited |= spinning != 0;
  }
}

static void proxy_fence(Step& step) {
  step.warp.clocks.release(step.mask, step.block.proxy_fenced);
}
