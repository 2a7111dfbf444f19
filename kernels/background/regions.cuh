// Regions of a grid of cells. Each cell starts as its own parent, or as EMPTY; regions.cu then joins them.
#pragma once
#include "union_find.cuh"

constexpr int EMPTY = -1;
