// Groups points by grid cell with an open-addressing hash table. A slot holds the lowest row of its cell,
// or `count` while it is free, so the groups do not depend on the order in which threads arrive.
#include "common.cuh"

constexpr u64 MIXER = 0x9E3779B97F4A7C15ull;

// A side of zero, or one so small that the quotient overflows, keeps the value itself.
__device__ inline u64 cell_key(double value, double side) {
    const double cell = value / side;
    const double key = fabs(cell) < infinity<double>() ? rint(cell) : value;
    return key == 0 ? 0 : u64(__double_as_longlong(key));
}

__device__ inline u64 mix(u64 bits) { return (bits ^ (bits >> 32)) * MIXER; }

__global__ void groups_insert(const double* __restrict__ points, const double* __restrict__ sides, i64 count,
                              int dimensions, u64* table, u64 mask, i64* __restrict__ slots) {
    const u64 row = thread_index();
    if (row >= u64(count)) return;
    const double* point = points + row * dimensions;
    u64 mixed = 0;
    for (int axis = 0; axis < dimensions; ++axis) mixed = mix(mixed ^ cell_key(point[axis], sides[axis]));
    for (u64 slot = (mix(mixed) >> 24) & mask;; slot = (slot + 1) & mask) {
        // A slot never changes its cell and its row only falls, so a stale read is safe. Reading first
        // keeps a million points in one cell from queueing on one atomic.
        u64 holder = *static_cast<volatile u64*>(table + slot);
        if (holder == u64(count)) holder = atomicCAS(table + slot, u64(count), row);
        bool same = true;
        for (int axis = 0; holder != u64(count) && same && axis < dimensions; ++axis) {
            same = cell_key(points[holder * dimensions + axis], sides[axis]) == cell_key(point[axis], sides[axis]);
        }
        if (same) {
            if (row < holder && holder != u64(count)) atomicMin(table + slot, row);
            slots[row] = i64(slot);
            return;
        }
    }
}

// Replaces each row's slot by the first row of its cell, and marks those first rows.
__global__ void groups_find_leaders(const u64* __restrict__ table, i64 count, i64* __restrict__ slots,
                                    bool* __restrict__ leads) {
    const i64 row = thread_index();
    if (row >= count) return;
    const i64 leader = i64(table[slots[row]]);
    slots[row] = leader;
    leads[row] = leader == row;
}
