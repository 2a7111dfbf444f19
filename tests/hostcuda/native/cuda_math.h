// CUDA's mathematical functions and intrinsics, for g++. No standard header is included: NVRTC has
// none, and reading them would take longer than compiling a kernel.
#pragma once

#define MATH_1(NAME)                          \
    extern "C" double NAME(double) noexcept;  \
    extern "C" float NAME##f(float) noexcept; \
    inline float NAME(float x) { return NAME##f(x); }
#define MATH_2(NAME)                                  \
    extern "C" double NAME(double, double) noexcept;  \
    extern "C" float NAME##f(float, float) noexcept;  \
    inline float NAME(float x, float y) { return NAME##f(x, y); }
MATH_1(sqrt) MATH_1(cbrt) MATH_1(fabs) MATH_1(floor) MATH_1(ceil) MATH_1(trunc) MATH_1(round) MATH_1(rint)
MATH_1(nearbyint) MATH_1(log) MATH_1(log2) MATH_1(log10) MATH_1(log1p) MATH_1(expm1) MATH_1(erf) MATH_1(erfc)
MATH_1(sin) MATH_1(cos) MATH_1(tanh)
MATH_2(pow) MATH_2(fmin) MATH_2(fmax) MATH_2(fmod) MATH_2(hypot) MATH_2(atan2) MATH_2(copysign) MATH_2(nextafter)

// CuPy compiles with -ftz=true, so a float exponential underflows straight to zero.
inline float flush_denormal(float x) { return x < __FLT_MIN__ ? 0.0f : x; }
extern "C" double exp(double) noexcept, exp2(double) noexcept;
inline float exp(float x) { return flush_denormal(__builtin_expf(x)); }
inline float exp2(float x) { return flush_denormal(__builtin_exp2f(x)); }
#define expf(x) exp(float(x))
#define exp2f(x) exp2(float(x))
#define __expf expf
#define __logf logf
#define __log2f log2f
#define __powf powf

#define REAL_FUNCTIONS(T, SUFFIX, LETTER)                                             \
    inline T fma(T x, T y, T z) { return __builtin_fma##SUFFIX(x, y, z); }            \
    inline T ldexp(T x, int power) { return __builtin_ldexp##SUFFIX(x, power); }      \
    inline T scalbn(T x, int power) { return ldexp(x, power); }                       \
    inline T frexp(T x, int* power) { return __builtin_frexp##SUFFIX(x, power); }     \
    inline int ilogb(T x) { return __builtin_ilogb##SUFFIX(x); }                      \
    inline long long llrint(T x) { return __builtin_llrint##SUFFIX(x); }              \
    inline T rsqrt(T x) { return 1 / sqrt(x); }                                       \
    inline T abs(T x) { return fabs(x); }                                             \
    inline T min(T x, T y) { return fmin(x, y); }                                     \
    inline T max(T x, T y) { return fmax(x, y); }                                     \
    inline bool isnan(T x) { return x != x; }                                         \
    inline bool isinf(T x) { return __builtin_isinf(x); }                             \
    inline bool isfinite(T x) { return __builtin_isfinite(x); }                       \
    inline bool signbit(T x) { return __builtin_signbit(x); }                         \
    inline T __fma##SUFFIX##_rn(T x, T y, T z) { return fma(x, y, z); }               \
    inline T __##LETTER##add_rn(T x, T y) { return x + y; }                           \
    inline T __##LETTER##sub_rn(T x, T y) { return x - y; }                           \
    inline T __##LETTER##mul_rn(T x, T y) { return x * y; }                           \
    inline T __##LETTER##div_rn(T x, T y) { return x / y; }                           \
    inline T __##LETTER##rcp_rn(T x) { return 1 / x; }                                \
    inline T __##LETTER##sqrt_rn(T x) { return sqrt(x); }
REAL_FUNCTIONS(float, f, f)
REAL_FUNCTIONS(double, , d)
#define fmaf __fmaf_rn
#define ldexpf(x, power) ldexp(float(x), power)
inline float rsqrtf(float x) { return rsqrt(x); }
inline float __fdividef(float x, float y) { return x / y; }
inline float __saturatef(float x) { return fmin(fmax(x, 0.0f), 1.0f); }

#define INTEGER_ORDER(T)                             \
    inline T min(T x, T y) { return y < x ? y : x; } \
    inline T max(T x, T y) { return x < y ? y : x; }
#define MIXED_ORDER(WIDE, OTHER)                                \
    inline WIDE min(WIDE x, OTHER y) { return min(x, (WIDE)y); } \
    inline WIDE min(OTHER x, WIDE y) { return min((WIDE)x, y); } \
    inline WIDE max(WIDE x, OTHER y) { return max(x, (WIDE)y); } \
    inline WIDE max(OTHER x, WIDE y) { return max((WIDE)x, y); }
INTEGER_ORDER(int) INTEGER_ORDER(unsigned) INTEGER_ORDER(long long) INTEGER_ORDER(unsigned long long)
MIXED_ORDER(unsigned, int) MIXED_ORDER(unsigned long long, long long) MIXED_ORDER(double, float)
inline int abs(int x) { return x < 0 ? -x : x; }
inline long long abs(long long x) { return x < 0 ? -x : x; }
#define llabs __builtin_llabs

// A card's conversions saturate.
template <typename Integer>
Integer saturate(double x, Integer lowest, Integer highest) {
    return x != x ? 0 : x <= double(lowest) ? lowest : x >= double(highest) ? highest : Integer(x);
}
#define ROUNDINGS(NAME, T, LOWEST, HIGHEST)                                         \
    inline T NAME##_rn(double x) { return saturate<T>(rint(x), LOWEST, HIGHEST); }  \
    inline T NAME##_rd(double x) { return saturate<T>(floor(x), LOWEST, HIGHEST); } \
    inline T NAME##_ru(double x) { return saturate<T>(ceil(x), LOWEST, HIGHEST); }  \
    inline T NAME##_rz(double x) { return saturate<T>(trunc(x), LOWEST, HIGHEST); }
#define CONVERSIONS(FROM)                                            \
    ROUNDINGS(__##FROM##2int, int, -__INT_MAX__ - 1, __INT_MAX__)    \
    ROUNDINGS(__##FROM##2uint, unsigned, 0, ~0u)                     \
    ROUNDINGS(__##FROM##2ll, long long, -__LONG_LONG_MAX__ - 1, __LONG_LONG_MAX__)
CONVERSIONS(float)
CONVERSIONS(double)
inline float __double2float_rn(double x) { return float(x); }
inline float __double2float_ru(double x) { return float(x) < x ? nextafter(float(x), __builtin_inff()) : float(x); }
inline float __double2float_rd(double x) { return -__double2float_ru(-x); }

inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline int __double2hiint(double x) { return int(__double_as_longlong(x) >> 32); }
inline int __double2loint(double x) { return int(__double_as_longlong(x)); }
inline double __hiloint2double(int high, int low) { return __longlong_as_double(high * (1ll << 32) + unsigned(low)); }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned __umulhi(unsigned x, unsigned y) { return static_cast<unsigned long long>(x) * y >> 32; }
inline unsigned long long __umul64hi(unsigned long long x, unsigned long long y) { return __uint128_t(x) * y >> 64; }
inline unsigned __brev(unsigned x) {
    unsigned reversed = 0;
    for (int bit = 0; bit < 32; ++bit) reversed |= (x >> bit & 1) << (31 - bit);
    return reversed;
}
