// Exports one kernel from a shared library, with a description of its parameters as C++ sees them.
#pragma once
#include "executor.h"

// Set by the linker. Nothing but __shared__ variables lies in .bss.
extern "C" __attribute__((visibility("hidden"))) char __ehdr_start[], __bss_start[], _end[];

namespace hostcuda {

struct Description {
    char pointer, kind;
    int size;
};

// NumPy's kind and item size of a scalar, or of the members of a vector. Other structs are kind V.
template <typename T>
constexpr auto describe_value(int) -> decltype(T::x, Description()) {
    using Member = decltype(T::x);
    return {'v', Member(0.5) != Member(0) ? 'f' : Member(-1) < Member(0) ? 'i' : 'u', sizeof(Member)};
}
template <typename T>
constexpr Description describe_value(long) {
    if constexpr (__is_class(T)) return {'v', 'V', sizeof(T)};
    else if constexpr (__is_same(T, bool)) return {'v', 'b', 1};
    else return {'v', T(0.5) != T(0) ? 'f' : T(-1) < T(0) ? 'i' : 'u', sizeof(T)};
}

template <typename T, char POINTER = 'v'>
struct Describe {
    static constexpr Description value = {POINTER, describe_value<T>(0).kind, describe_value<T>(0).size};
};
template <typename T> struct Describe<T*> : Describe<T, 'p'> {};
template <typename T> struct Describe<volatile T*> : Describe<T, 'p'> {};
template <typename T> struct Describe<const T*> : Describe<T, 'c'> {};
template <typename T> struct Describe<const volatile T*> : Describe<T, 'c'> {};

template <auto KERNEL, typename Signature = decltype(KERNEL)>
struct Entry;

template <auto KERNEL, typename... Parameters>
struct Entry<KERNEL, void (*)(Parameters...)> {
    template <size_t... INDEX>
    __attribute__((no_sanitize_thread)) static void run(void** arguments) {
        KERNEL(*static_cast<Parameters*>(arguments[INDEX])...);
    }

    __attribute__((no_sanitize_thread)) static void describe(char* text) {
        ((text += __builtin_sprintf(text, "%c%c%d ", Describe<Parameters>::value.pointer,
                                    Describe<Parameters>::value.kind, Describe<Parameters>::value.size)),
         ...);
    }

    template <size_t COUNT = sizeof...(Parameters)>
    static constexpr CompiledKernel compiled() {
        return {run<__integer_pack(COUNT)...>, describe, __ehdr_start, __bss_start, _end};
    }
};

}  // namespace hostcuda

#define EXPORT_KERNEL(...)                                                                      \
    extern "C" __attribute__((visibility("default"))) const hostcuda::CompiledKernel compiled_kernel = \
        hostcuda::Entry<&__VA_ARGS__>::compiled();
