// Checks every memory access of a kernel for bounds and for races.
// Kernels are compiled with g++'s thread and undefined-behaviour instrumentation, which calls a hook
// before each access. The hooks here stand in for the sanitizers' own libraries.
#include <stdlib.h>

#include "state.h"

namespace hostcuda {
namespace {

constexpr size_t CELL_BYTES = 4;
constexpr int MAX_REGIONS = 128;

struct Event {
    unsigned long long time : 44, thread : 10, bytes : 8, kind : 2;
};

// What last happened to four bytes of writable memory.
struct Cell {
    Event write, read;
};

struct Region {
    Buffer buffer;
    bool is_shared;
    Cell* cells;
};

Region regions[MAX_REGIONS];
int region_count;
bool fenced;
// Kept between launches and never cleared: the clock shows which events are stale.
Cell* cells;
size_t cell_capacity;

size_t cells_for(const Buffer& buffer) { return buffer.writable ? buffer.size / CELL_BYTES + 2 : 0; }

// Whether nothing makes `event` happen before what the current thread does now.
inline bool is_concurrent(Event event, bool is_shared) {
    if (event.time < clock.block_start) return !is_shared && event.time >= clock.launch_start;
    if (event.time < clock.last_barrier || event.thread == current_thread) return false;
    const unsigned warp = current_thread / WARP_LANES;
    return event.thread / WARP_LANES != warp || event.time >= clock.last_warp_sync[warp];
}

// Plain writes may meet, as when many threads raise one flag. A plain read may meet an atomic, as
// before a compare-and-swap, unless the atomic is still summing into shared memory.
constexpr bool is_race(Access a, Access b, bool is_shared) {
    if (a == b) return false;
    if (a == Access::WRITE || b == Access::WRITE) return true;
    return is_shared && (a == Access::READ || b == Access::READ) &&
           (a == Access::ATOMIC_SUM || b == Access::ATOMIC_SUM);
}

[[noreturn]] void fail_race(const Region& region, Event earlier, Access kind, const void* code) {
    const char* const names[] = {"read", "write", "atomic", "atomic"};
    fail(code, "race on %s: this %s meets a %s by thread %u of %s block, so a barrier or an atomic is missing",
         region.buffer.name, names[int(kind)], names[earlier.kind], unsigned(earlier.thread),
         earlier.time < clock.block_start ? "another" : "the same");
}

template <Access KIND>
inline void check_races(const Region& region, size_t offset, size_t size, const void* code) {
    const unsigned bytes = size < CELL_BYTES ? ((1u << size) - 1) << offset % CELL_BYTES : 0xf;
    const Event event = {clock.now, current_thread, bytes, unsigned(KIND)};
    const bool is_shared = region.is_shared;
    const auto check = [&](Event earlier) {
        if (is_concurrent(earlier, is_shared) && (earlier.bytes & bytes) &&
            is_race(Access(earlier.kind), KIND, is_shared)) {
            fail_race(region, earlier, KIND, code);
        }
    };
    Cell* cell = region.cells + offset / CELL_BYTES;
    for (size_t done = 0; done < size; done += CELL_BYTES, ++cell) {
        check(cell->write);
        if (KIND != Access::READ) {
            check(cell->read);
            cell->write = event;
        } else if (!is_concurrent(cell->read, is_shared)) {
            cell->read = event;  // another thread's read is kept, since a write by this one would race with it
        }
    }
}

template <Access KIND>
inline void check_access(const void* address, size_t size, const void* code, bool is_volatile = false) {
    const char* start = static_cast<const char*>(address);
    if (size_t(start - stacks) < sizeof stacks) return;
    for (const Region* region = regions; region < regions + region_count; ++region) {
        const size_t offset = start - region->buffer.start;
        if (offset >= region->buffer.size || size > region->buffer.size - offset) continue;
        if (!region->buffer.writable) {
            if (KIND != Access::READ) fail(code, "write to %s, which is const", region->buffer.name);
        } else if (!is_volatile && (region->is_shared || !fenced)) {
            check_races<KIND>(*region, offset, size, code);
        }
        return;
    }
    const Buffer* nearest = &regions[0].buffer;
    const auto distance = [&](const Buffer& buffer) {
        return start < buffer.start ? buffer.start - start : labs(start - (buffer.start + buffer.size));
    };
    for (int index = 1; index < region_count; ++index) {
        if (distance(regions[index].buffer) < distance(*nearest)) nearest = &regions[index].buffer;
    }
    fail(code, "%s out of bounds, at byte %ld of %s, which has %zu", KIND == Access::READ ? "read" : "write",
         start - nearest->start, nearest->name, nearest->size);
}

}  // namespace

void watch_memory(const Launch& launch) {
    const CompiledKernel& kernel = *launch.kernel;
    region_count = 0;
    fenced = false;
    const auto add = [](Buffer buffer, bool is_shared) { regions[region_count++] = {buffer, is_shared, nullptr}; };
    add({kernel.static_shared, size_t(kernel.image_end - kernel.static_shared), "static shared memory", true}, true);
    add({dynamic_shared, launch.shared_bytes, "dynamic shared memory", true}, true);
    // An array passed both as an output and as a const input counts as an output.
    for (int writable = 1; writable >= 0; --writable) {
        for (int index = 0; index < launch.buffer_count; ++index) {
            if (launch.buffers[index].writable == writable) add(launch.buffers[index], false);
        }
    }
    add({kernel.image, size_t(kernel.static_shared - kernel.image), "a constant table", false}, false);

    size_t needed = 0;
    for (int index = 0; index < region_count; ++index) needed += cells_for(regions[index].buffer);
    if (needed > cell_capacity) {
        free(cells);
        cell_capacity = 2 * needed;
        cells = static_cast<Cell*>(calloc(cell_capacity, sizeof(Cell)));
    }
    Cell* next = cells;
    for (int index = 0; index < region_count; ++index) {
        regions[index].cells = next;
        next += cells_for(regions[index].buffer);
    }
}

void note_atomic(const void* address, size_t size, Access kind, const void* code) {
    if (kind == Access::ATOMIC_SUM) return check_access<Access::ATOMIC_SUM>(address, size, code);
    check_access<Access::ATOMIC_OTHER>(address, size, code);
}

// A kernel that fences orders its blocks in a way of its own, which is not modelled.
void note_fence() { fenced = true; }

#define CALLER __builtin_return_address(0)
#define ACCESS_HOOKS(SIZE)                                                                              \
    void __tsan_read##SIZE(void* at) { check_access<Access::READ>(at, SIZE, CALLER); }                  \
    void __tsan_write##SIZE(void* at) { check_access<Access::WRITE>(at, SIZE, CALLER); }                \
    void __tsan_volatile_read##SIZE(void* at) { check_access<Access::READ>(at, SIZE, CALLER, true); }   \
    void __tsan_volatile_write##SIZE(void* at) { check_access<Access::WRITE>(at, SIZE, CALLER, true); }

extern "C" {
ACCESS_HOOKS(1)
ACCESS_HOOKS(2)
ACCESS_HOOKS(4)
ACCESS_HOOKS(8)
ACCESS_HOOKS(16)
void __tsan_read_range(void* at, size_t size) { check_access<Access::READ>(at, size, CALLER); }
void __tsan_write_range(void* at, size_t size) { check_access<Access::WRITE>(at, size, CALLER); }
void __tsan_init() {}
void __ubsan_handle_out_of_bounds_abort(void*, long index) {
    fail(CALLER, "index %d is out of bounds for its array", int(index));
}
void __ubsan_handle_type_mismatch_v1_abort(void*, void*) { fail(CALLER, "misaligned access"); }
void __ubsan_handle_divrem_overflow_abort(void*, void*, void*) { fail(CALLER, "integer division by zero"); }
}

}  // namespace hostcuda
