// The two passes of a counting sort, for any keys.
//
// With few bins, each block counts its share of the points in dynamic shared memory and claims one range of
// each bin. With many, each warp claims for all its lanes that share a bin. Either way a crowded bin takes
// one global atomic for many points. The order within a bin varies from run to run.
#pragma once
#include "sums.cuh"

constexpr int SORT_THREADS = 512;
constexpr int IN_FLIGHT = 4;  // points that a thread loads at once, to cover the latency of memory

// Adds `each` to counters[key] for every lane whose key is not negative, and returns what the counter held
// before this lane's turn. The whole warp must call it.
__device__ inline int claim(int* counters, int key, int each) {
    const u32 peers = __match_any_sync(ALL_LANES, key);
    const int leader = __ffs(peers) - 1;
    int before = 0;
    if (lane_index() == leader && key >= 0) before = atomicAdd(counters + key, each * __popc(peers));
    return __shfl_sync(ALL_LANES, before, leader) + each * __popc(peers & ((1u << lane_index()) - 1));
}

// Lists the rows of the lanes that are `outside`, after their count in list[0]. The whole warp must call it.
__device__ inline void list_outside(int* list, bool outside, int row) {
    if (!__any_sync(ALL_LANES, outside)) return;
    const int position = claim(list, outside ? 0 : NONE, 1);
    if (outside) list[1 + position] = row;
}

// Calls use(i, key_of(i)) for the block's points. Whole warps take part: past the end, the key is negative.
template <typename KeyOf, typename Use>
__device__ inline void for_each_key(int count, KeyOf key_of, Use use) {
    constexpr int BATCH = SORT_THREADS * IN_FLIGHT;
    for (i64 first = i64(blockIdx.x) * BATCH; first < count; first += i64(gridDim.x) * BATCH) {
        int keys[IN_FLIGHT];
#pragma unroll
        for (int k = 0; k < IN_FLIGHT; ++k) {
            const i64 i = first + k * SORT_THREADS + threadIdx.x;
            keys[k] = i < count ? key_of(int(i)) : NONE;
        }
#pragma unroll
        for (int k = 0; k < IN_FLIGHT; ++k) {
            const i64 i = first + k * SORT_THREADS + threadIdx.x;
            if (i - lane_index() < count) use(i, keys[k]);
        }
    }
}

struct Counting {
    int count, bins;
    int* __restrict__ keys;
    int* __restrict__ counts;
    int* __restrict__ claims;  // (blocks, bins): where each block's range starts in each bin. Null for many
                               // bins.

    // Stores and counts key_of(i) for each point. A negative key leaves the point out, and calls note(i,
    // true).
    template <typename KeyOf, typename Note>
    __device__ void run(KeyOf key_of, Note note) const {
        int* const tallies = dynamic_shared<int>();
        const int local_bins = claims ? bins : 0;
        for (int bin = threadIdx.x; bin < local_bins; bin += SORT_THREADS) tallies[bin] = 0;
        __syncthreads();
        for_each_key(count, key_of, [&](i64 i, int key) {
            if (i < count) keys[i] = key;
            note(i, i < count && key < 0);
            if (!claims) {
                claim(counts, key, 1);
            } else if (key >= 0) {
                atomicAdd(tallies + key, 1);
            }
        });
        __syncthreads();
        for (int bin = threadIdx.x; bin < local_bins; bin += SORT_THREADS) {
            claims[blockIdx.x * bins + bin] = tallies[bin] ? atomicAdd(counts + bin, tallies[bin]) : 0;
        }
    }

    template <typename KeyOf>
    __device__ void run(KeyOf key_of) const {
        run(key_of, [](i64, bool) {});
    }
};
