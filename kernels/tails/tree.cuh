// Walking the bounding-box tree, whose layout gpufgt/_layouts/tails.py describes.
// A whole warp makes one walk: its lanes take the points of a leaf, or the children of a node. So loads are
// coalesced, nothing diverges, and a few hundred targets already give the card thousands of threads.
// A walk may meet any share of the nodes, so kernels go in turns, and visiting a node is one step.
#pragma once
#include "turns.cuh"

constexpr int LEAF = LAYOUT(tails.LEAF);
constexpr int FANOUT = LAYOUT(tails.FANOUT);
constexpr int FANOUT_BITS = LAYOUT(tails.FANOUT_BITS);
constexpr int LEVEL_BITS = LAYOUT(tails.LEVEL_BITS);
constexpr int STACK = LAYOUT(tails.STACK);
constexpr int PRUNE_PARTS = LAYOUT(tails.PRUNE_PARTS);
constexpr int WALKERS = LAYOUT(tails.WALKERS);
constexpr double LOWEST = LAYOUT(tails.LOWEST);
static_assert(LEAF == WARP, "each lane takes one point of a leaf");

struct Node {
    int level;
    int index;

    // Whether the point at `place`, or -1 for none, lies in this node.
    __device__ bool holds(i64 place) const { return place >= 0 && place / LEAF >> FANOUT_BITS * level == index; }
};

// The nodes that a warp has yet to visit. Every lane holds the same depth.
struct NodeStack {
    int* entries;
    int depth = 0;

    __device__ void start_at_root(int levels) {
        __syncwarp();  // every lane has read the last walk's entries
        if (lane_index() == 0) entries[0] = levels - 1;
        __syncwarp();
        depth = 1;
    }

    __device__ void keep(Checkpoint& checkpoint) {
        checkpoint(depth);
        keep_beside(checkpoint, entries);
    }

    // Keeps an array in shared memory that has a value for each entry.
    template <typename T>
    __device__ void keep_beside(Checkpoint& checkpoint, T* values) const {
        for (int first = 0; first < STACK; first += WARP) {
            const int slot = first + lane_index();
            checkpoint(values[min(slot, STACK - 1)], slot < depth);
        }
        __syncwarp();
    }

    __device__ Node pop() {
        const int entry = entries[--depth];
        return {entry & ((1 << LEVEL_BITS) - 1), entry >> LEVEL_BITS};
    }

    // The first FANOUT lanes each offer a child of `parent`. Those wanted go `rank` places above the top.
    __device__ void push(Node parent, bool wanted, int rank, int count) {
        __syncwarp();  // every lane has read the entry that this overwrites
        if (wanted) entries[depth + rank] = (parent.index * FANOUT + lane_index()) << LEVEL_BITS | (parent.level - 1);
        __syncwarp();
        depth += count;
    }

    __device__ void push(Node parent, bool wanted) {
        wanted = wanted && lane_index() < FANOUT;
        const u32 votes = __ballot_sync(ALL_LANES, wanted);
        push(parent, wanted, __popc(votes & ((1u << lane_index()) - 1)), __popc(votes));
    }
};

// This lane's child of a node. The lanes past FANOUT repeat the first ones.
__device__ inline i64 child_of(Node parent, const i64* starts) {
    return starts[parent.level - 1] + i64(parent.index) * FANOUT + lane_index() % FANOUT;
}

// This lane's point of a leaf. Its coordinates, and then its sharpness, lie LEAF apart.
template <int DIM>
__device__ inline const double* point_of(Node leaf, const double* points) {
    return points + i64(leaf.index) * (DIM + 1) * LEAF + lane_index();
}

__device__ inline double add_square(double total, double offset) { return fma(offset, offset, total); }

// The square is rounded, and a factor that is a power of two adds no rounding, so ties on a sphere fall as in
// scikit-learn.
__device__ inline double add_scaled_square(double total, double offset, double factor) {
    return fma(__dmul_rn(offset, offset), factor, total);
}

// Sharpness times the squared distance to a point.
template <int DIM>
__device__ inline double point_square(const double* point, const double* target, const double* unit) {
    double total = 0;
    for (int axis = 0; axis < DIM; ++axis) {
        total = add_square(total, (point[axis * LEAF] - target[axis]) * unit[axis]);
    }
    return total * point[DIM * LEAF];
}

// A lower bound on point_square within a node, whose corners start at `low` and `high`.
template <int DIM>
__device__ inline double nearest_square(const double* low, const double* high, i64 nodes, const double* target,
                                        const double* unit) {
    double total = 0;
    for (int axis = 0; axis < DIM; ++axis) {
        const double gap = fmax(fmax(low[axis * nodes] - target[axis], target[axis] - high[axis * nodes]), 0.0);
        total = add_square(total, gap * unit[axis]);
    }
    return total * low[DIM * nodes];
}

// An upper bound on 2^exponent, within 7%: the chord between powers of two. Zero for NaN and below -1023.
__device__ inline double power_above(double exponent) {
    const double clamped = exponent > -1023.0 ? fmin(exponent, 1000.0) : -1023.0;
    return __longlong_as_double(i64((clamped + 1023.0) * 4503599627370496.0));
}

// Push the children that can add anything, with the highest bound on top. `bounds` lies beside the stack.
__device__ inline void push_by_promise(NodeStack& stack, Node parent, double bound, double top, double* bounds) {
    const int lane = lane_index();
    int rank = 0;
    for (int other = 0; other < FANOUT; ++other) {
        const double other_bound = __shfl_sync(ALL_LANES, bound, other);
        rank += other_bound < bound || (other_bound == bound && other < lane);
    }
    const bool wanted = lane < FANOUT && power_above(bound - top) > 0;
    const int pushed = __popc(__ballot_sync(ALL_LANES, wanted));
    rank -= FANOUT - pushed;
    const int slot = stack.depth + rank;
    stack.push(parent, wanted, rank, pushed);
    if (wanted) bounds[slot] = bound;
    __syncwarp();
}

__device__ inline double median_of_three(double a, double b, double c) { return fmax(fmin(a, b), fmin(fmax(a, b), c)); }

// Kahan's sum.
struct CompensatedSum {
    double total = 0;
    double lost = 0;

    __device__ void add(double value) {
        const double corrected = value - lost;
        const double next = total + corrected;
        lost = (next - total) - corrected;
        total = next;
    }

    __device__ void scale(double factor) {
        total *= factor;
        lost *= factor;
    }

    __device__ void keep(Checkpoint& checkpoint) {
        checkpoint(total);
        checkpoint(lost);
    }
};
