// Sums over the connected regions of a grid of cells. gpufgt/_cpu/background/regions.py is the twin.
// Each kernel has a thread for each cell. The sums are of integers, so their order does not matter.
#include "background/regions.cuh"
#include "common.cuh"

__global__ void join_cells(i32* parents, i32 columns, i32 count) {
    const int index = int(thread_index());
    if (index >= count || parents[index] == EMPTY) return;
    if (index % columns > 0 && parents[index - 1] != EMPTY) unite(parents, index, index - 1);
    if (index >= columns && parents[index - columns] != EMPTY) unite(parents, index, index - columns);
}

// Only roots are added to, and only other cells are read.
__global__ void sum_regions(i32* parents, u64* terms, i32 terms_a_cell, i32 count) {
    const int index = int(thread_index());
    if (index >= count || parents[index] == EMPTY) return;
    const int root = find_root(parents, index);
    if (root == index) return;
    for (int k = 0; k < terms_a_cell; ++k) {
        const u64 term = terms[terms_a_cell * index + k];
        if (term > 0) atomicAdd(terms + terms_a_cell * root + k, term);
    }
}
