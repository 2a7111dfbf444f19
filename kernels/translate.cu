// Moments to lattice patches, and patches to Taylor coefficients, one axis at a time.
//
// Along x, each row of boxes becomes a set of lines, one for each pair of orders (c, b). Along y, the lines
// of a plane of boxes become one sheet for each c. Along z, the sheets become the patch. The way back is the
// transpose. Each thread owns what it writes, so there are no atomics.
//
// `matrix` is (width, pitch): for each lattice point that a box touches, its coefficient for each order. The
// matrix of the derivative follows it. Box i touches the lattice points from i * box_steps on.
#include "sums.cuh"

struct Band {
    int boxes, box_steps, width, pitch;

    __device__ Band(const Values<int, 4>& band)
        : boxes(band[0]), box_steps(band[1]), width(band[2]), pitch(band[3]) {}
    __device__ int first_box(int point) const { return max(point + box_steps - width, 0) / box_steps; }
    __device__ int last_box(int point) const { return min(point / box_steps, boxes - 1); }
};

// Whether `count` boxes from `first` on are known to hold no point. `starts` counts the points before each
// box. What belongs to empty boxes, rows or planes is neither written nor read.
__device__ inline bool are_empty(const int* __restrict__ starts, i64 first, int count) {
    return starts && starts[first] == starts[first + count];
}

// One block for each row of blocks (blockIdx.y) of each row of boxes of each column of each tile. It narrows
// its moments into shared memory, and each thread then sums two lines at one lattice point. `lines` is
// (tiles, columns, box_rows, line_count, length).
// Checked as: <float>; <double>
template <typename Real>
__global__ void __launch_bounds__(256)
moments_to_lines(const double* __restrict__ table, const double* __restrict__ carries, int columns,
                 int box_rows, const int2* __restrict__ rows, int blocks, const Real* __restrict__ matrix,
                 Values<int, 4> shape, const int* __restrict__ starts, int line_count, int length,
                 Real* __restrict__ lines) {
    const Band band(shape);
    Real* const staged = dynamic_shared<Real>();
    const int first_block = blockIdx.y ? rows[blockIdx.y - 1].x : 0,
              terms = 8 * (rows[blockIdx.y].x - first_block);
    const int patch = blockIdx.x / box_rows, tile = patch / columns, column = patch % columns;
    const i64 first_box = (i64(tile) * box_rows + blockIdx.x % box_rows) * band.boxes;
    if (line_count > 1 && are_empty(starts, first_box, band.boxes)) return;  // a single line is the patch
    for (int i = threadIdx.x; i < band.boxes * terms; i += blockDim.x) {
        const i64 at = (((first_box + i / terms) * columns + column) * blocks + first_block) * 8 + i % terms;
        staged[i] = sizeof(Real) == sizeof(double) ? table[at] + carries[at] : table[at];
    }
    __syncthreads();

    const int point = threadIdx.x;
    if (point >= length) return;
    Real sums[2] = {};
    for (int box = band.first_box(point); box <= band.last_box(point); ++box) {
        if (are_empty(starts, first_box + box, 1)) continue;
        const Real* coefficients = matrix + (point - box * band.box_steps) * band.pitch;
        Real of_box[2] = {};
        for (int term = terms - 8; term >= 0; term -= 8) {  // small terms first
            const Quad<Real> along = load_quad(coefficients + term / 2);
#pragma unroll
            for (int j = 0; j < 2; ++j) {
                const Quad<Real> moment = load_quad(staged + box * terms + term + 4 * j);
#pragma unroll
                for (int i = 3; i >= 0; --i) of_box[j] += along[i] * moment[i];
            }
        }
        sums[0] += of_box[0];
        sums[1] += of_box[1];
    }
    Real* const line = lines + (i64(blockIdx.x) * line_count + 2 * blockIdx.y) * length + point;
    line[0] = sums[0];
    if (line_count > 1) line[length] = sums[1];
}

// Splits `index` into its place within `count` and the rest.
__device__ inline int take(u32& index, int count) {
    const int place = index % count;
    index /= count;
    return place;
}

// The sweep along y or z. Each thread writes four neighbours of one slab.
// `by_box` is (slabs, boxes, edges[groups], inner): group g has its orders from edges[g] on.
// `by_point` is (slabs, groups, points, inner). `slabs` holds the slabs for each column, the columns for each
// tile, and the boxes of the tile that each box of this sweep stands for.
// Checked as: <float>; <double>
template <typename Real>
__global__ void __launch_bounds__(128)
sweep_to_lattice(const Real* __restrict__ by_box, const int* __restrict__ edges, int groups, int points,
                 int inner, const Real* __restrict__ matrix, Values<int, 4> shape, Values<int, 3> slabs,
                 const int* __restrict__ starts, Real* __restrict__ by_point) {
    const Band band(shape);
    const i64 first_box =
        (i64(blockIdx.x / (slabs[0] * slabs[1])) * slabs[0] + blockIdx.x % slabs[0]) * band.boxes;
    if (slabs[0] > 1 && are_empty(starts, first_box * slabs[2], band.boxes * slabs[2])) return;
    const u32 within = blockIdx.y * blockDim.x + threadIdx.x;
    u32 group = within;
    const int across = 4 * take(group, inner / 4), point = take(group, points);
    if (group >= groups) return;
    const int first = edges[group], orders = edges[group + 1] - first, stride = edges[groups];
    Quad<Real> sum = {};
    for (int box = band.first_box(point); box <= band.last_box(point); ++box) {
        if (are_empty(starts, (first_box + box) * slabs[2], slabs[2])) continue;
        const Real* coefficients = matrix + (point - box * band.box_steps) * band.pitch;
        const Real* terms = by_box + ((i64(blockIdx.x) * band.boxes + box) * stride + first) * inner + across;
        Quad<Real> of_box = {};
        for (int order = orders - 1; order >= 0; --order) {
            add_scaled(of_box, coefficients[order], load_quad(terms + order * inner));
        }
        add_scaled(sum, Real(1), of_box);
    }
    store_quad(by_point + i64(blockIdx.x) * groups * points * inner + 4 * within, sum);
}

// Adds up the lattice over each target tile from the patches of the 3^dims tiles around it, where
// `neighbours` is not negative. Patches are (tiles, columns, planes, rows, length), and blockIdx.x counts
// their first two axes.
// Checked as: <float>; <double>
template <typename Real>
__global__ void __launch_bounds__(256, 4)
gather_patches(const Real* __restrict__ patches, const int* __restrict__ neighbours, int columns,
               int planes, int rows, int length, int steps, int side, bool add,
               Real* __restrict__ gathered) {
    const u32 within = blockIdx.y * blockDim.x + threadIdx.x;
    u32 rest = within;
    const int x = take(rest, length), y = take(rest, rows), z = rest;
    if (z >= planes) return;
    const int sides = planes > 1 ? 27 : rows > 1 ? 9 : 3, size = planes * rows * length;
    const int* own = neighbours + i64(blockIdx.x / columns) * sides + sides / 2;
    Real* const result = gathered + i64(blockIdx.x) * size + within;
    Real sum = add ? *result : Real(0);
    // On each axis a point lies in its own tile's patch, and near an end in one neighbour's too.
    const auto first = [&](int place, int extent) { return extent > 1 && place < side - steps ? -1 : 0; };
    for (int dz = first(z, planes); dz <= (z >= steps); ++dz) {
        for (int dy = first(y, rows); dy <= (y >= steps); ++dy) {
            for (int dx = first(x, length); dx <= (x >= steps) && x < side; ++dx) {
                const i64 tile = own[9 * dz + 3 * dy + dx];
                const int theirs = within - ((dz * rows + dy) * length + dx) * steps;
                if (tile >= 0) sum += patches[(tile * columns + blockIdx.x % columns) * size + theirs];
            }
        }
    }
    *result = sum;
}

// The transpose of `sweep_to_lattice`. `slabs` holds the slabs for each output, the outputs for each tile,
// the variants for each column, the variant that is differentiated here, how many variants share an input,
// and the boxes of the tile that each box of this sweep stands for.
// Checked as: <float>; <double>
template <typename Real>
__global__ void __launch_bounds__(128)
sweep_from_lattice(const Real* __restrict__ by_point, const int* __restrict__ edges, int groups,
                   int points, int inner, const Real* __restrict__ matrix, Values<int, 4> shape,
                   Values<int, 6> slabs, const int* __restrict__ starts, Real* __restrict__ by_box) {
    const Band band(shape);
    const int stride = edges[groups];
    const u32 within = blockIdx.y * blockDim.x + threadIdx.x;
    u32 box = within, job = blockIdx.x;
    const int across = 4 * take(box, inner / 4), line = take(box, stride), slab = take(job, slabs[0]);
    if (box >= band.boxes) return;
    const i64 first_box = (i64(job / slabs[1]) * slabs[0] + slab) * band.boxes;
    if (are_empty(starts, (first_box + box) * slabs[5], slabs[5])) return;
    const int group = find_run(edges, groups, line);
    const Real* coefficients =
        matrix + (job % slabs[2] == slabs[3]) * band.width * band.pitch + (line - edges[group]);
    const Real* values =
        by_point + ((i64(blockIdx.x / slabs[4]) * groups + group) * points + box * band.box_steps) * inner +
        across;
    Quad<Real> sum = {};
    for (int point = 0; point < band.width; ++point) {
        add_scaled(sum, coefficients[point * band.pitch], load_quad(values + point * inner));
    }
    store_quad(by_box + i64(blockIdx.x) * band.boxes * stride * inner + 4 * within, sum);
}

// The transpose of `moments_to_lines`: one thread for each block of terms of each box, with one row of boxes
// of one output to a blockIdx.x. `places` holds each block's first line and lowest order along x. `sharing`
// variants read the same lines.
// Checked as: <float>; <double>
template <typename Real>
__global__ void __launch_bounds__(128)
lines_to_taylor(const Real* __restrict__ lines, int line_count, int length, int outputs, int variants,
                int sharing, int box_rows, const int2* __restrict__ places, int blocks,
                const Real* __restrict__ matrix, Values<int, 4> shape, const int* __restrict__ starts,
                Real* __restrict__ table) {
    const Band band(shape);
    u32 along = blockIdx.y * blockDim.x + threadIdx.x, tile = blockIdx.x;
    const int block = take(along, blocks), box_row = take(tile, box_rows), output = take(tile, outputs);
    const i64 box = (i64(tile) * box_rows + box_row) * band.boxes + along;
    if (along >= band.boxes || are_empty(starts, box, 1)) return;
    const int2 place = places[block];
    const Real* coefficients = matrix + (output % variants == 1) * band.width * band.pitch + place.y;
    const Real* line =
        lines + (i64(blockIdx.x / sharing) * line_count + place.x) * length + along * band.box_steps;
    Quad<Real> lower = {}, upper = {};
    for (int point = 0; point < band.width; ++point) {
        const Quad<Real> orders = load_quad(coefficients + point * band.pitch);
        add_scaled(lower, line[point], orders);
        if (line_count > 1) add_scaled(upper, line[length + point], orders);
    }
    Real* const terms = table + ((box * outputs + output) * blocks + block) * 8;
    store_quad(terms, lower);
    store_quad(terms + 4, upper);
}
