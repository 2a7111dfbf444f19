// Where the boxes lie, and the Chebyshev polynomials of the points in them.
#pragma once
#include "sums.cuh"

// Boxes are numbered tile by tile, x fastest. The tiles are those of a window, or any list of `origins`.
// A place is always measured from a whole number of lattice steps close by, so distance from zero costs
// nothing.
template <int DIM>
struct Boxes {
    Values<double, 9>
        lengths;            // for each axis: the lattice step, then 1 / box side, then the window's origin
    Values<int, 5> counts;  // the window's tiles on each axis; boxes along a tile; steps along a box
    const double* __restrict__ origins;

    struct Corner {
        double steps[DIM];
    };

    __device__ int per_side() const { return counts[3]; }
    __device__ int per_tile() const {
        return per_side() * (DIM > 1 ? per_side() : 1) * (DIM > 2 ? per_side() : 1);
    }

    // How many boxes `value` lies beyond `origin`.
    __device__ double beyond(double origin, double value, int axis) const {
        return fma(-origin, lengths[axis], value) * lengths[3 + axis];
    }

    // The box of the window that holds `point`. Outside, that is the nearest box with `clamp`, else negative.
    template <typename Point>
    __device__ int in_window(const Point* __restrict__ point, bool clamp, Corner& corner) const {
        int box = 0, box_stride = 1, tile_stride = per_tile();
        bool inside = true;
#pragma unroll
        for (int axis = 0; axis < DIM; ++axis) {
            const double place = beyond(lengths[6 + axis], point[axis], axis);
            const int length = counts[axis] * per_side();
            inside &= place >= 0 && place < length;
            const u32 index = min(max(__double2int_rd(place), 0), length - 1);
            box += index / per_side() * tile_stride + index % per_side() * box_stride;
            corner.steps[axis] = lengths[6 + axis] + index * counts[4];
            box_stride *= per_side();
            tile_stride *= counts[axis];
        }
        return inside || clamp ? box : NONE;
    }

    // The box of a listed tile that holds `point`, which rounding may have left just outside.
    template <typename Point>
    __device__ int in_tile(const Point* __restrict__ point, int tile) const {
        int box = tile;
#pragma unroll
        for (int axis = DIM - 1; axis >= 0; --axis) {
            const int index = __double2int_rd(beyond(origins[3 * tile + axis], point[axis], axis));
            box = box * per_side() + min(max(index, 0), per_side() - 1);
        }
        return box;
    }

    __device__ Corner corner_of(u32 box) const {
        Corner corner;
        const u32 listed = box / per_tile();
        u32 tile = listed;
#pragma unroll
        for (int axis = 0; axis < DIM; ++axis) {
            const u32 index = (origins ? 0 : tile % counts[axis] * per_side()) + box % per_side();
            corner.steps[axis] =
                (origins ? origins[3 * listed + axis] : lengths[6 + axis]) + index * counts[4];
            box /= per_side();
            tile /= counts[axis];
        }
        return corner;
    }

    // Twice the coordinate that runs from -1 to 1 across a box, as the recurrence takes it.
    template <typename Real>
    __device__ Real twice_place(const Corner& corner, double value, int axis) const {
        return Real(4) * Real(beyond(corner.steps[axis], value, axis)) - Real(2);
    }
};

// The polynomials of one point, stepped through a series' blocks in their order. The terms of the current
// block are x[i] * y[j], for i below 4 and j below 2. Nothing is indexed by an order, so it all stays in
// registers.
template <typename Real, int DIM>
struct Chebyshev {
    Real twice[DIM];
    Real x[4], y[2], z[2];

    __device__ void start(Real weight) {
        // T_-2 and T_-1, which equal T_2 and T_1, so that the first step gives T_0.
        z[1] = DIM > 2 ? Real(0.5) * twice[DIM - 1] * weight : weight;
        z[0] = DIM > 2 ? twice[DIM - 1] * z[1] - weight : weight;
    }

    __device__ void next_plane() {
        const Real next = DIM > 2 ? twice[DIM - 1] * z[1] - z[0] : z[1];
        z[0] = z[1];
        z[1] = next;
        y[0] = next;
        y[1] = DIM > 1 ? Real(0.5) * twice[1 % DIM] * next : Real(0);
    }

    __device__ void next_row() {
        y[0] = twice[1 % DIM] * y[1] - y[0];
        y[1] = twice[1 % DIM] * y[0] - y[1];
    }

    __device__ void first_block() {
        x[0] = 1;
        x[1] = Real(0.5) * twice[0];
    }

    __device__ void fill_block() {
        x[2] = twice[0] * x[1] - x[0];
        x[3] = twice[0] * x[2] - x[1];
    }

    __device__ void next_block() {
        x[0] = twice[0] * x[3] - x[2];
        x[1] = twice[0] * x[0] - x[3];
    }
};

// Calls visit(block) with all of `points` at each block in turn. `rows` holds, for each row of blocks along
// x, the block after its last and its lowest order along y.
template <int COUNT, typename Point, typename Visit>
__device__ inline void walk_series(const int2* __restrict__ rows, int blocks, Point (&points)[COUNT],
                                   Visit visit) {
    for (int block = 0; block < blocks; ++rows) {
        const int2 row = *rows;
#pragma unroll
        for (int k = 0; k < COUNT; ++k) {
            if (row.y) {
                points[k].next_row();
            } else {
                points[k].next_plane();
            }
            points[k].first_block();
        }
#pragma unroll 1
        for (; block < row.x; ++block) {
#pragma unroll
            for (int k = 0; k < COUNT; ++k) points[k].fill_block();
            visit(block);
#pragma unroll
            for (int k = 0; k < COUNT; ++k) points[k].next_block();
        }
    }
}
