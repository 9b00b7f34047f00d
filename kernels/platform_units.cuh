// The instructions that `cores` tests, one function each. tests/standin has a twin of this file.
#pragma once
#include <platform.cuh>

// Keeps a loop as it is written, where unrolling it would only make the driver compile for longer.
#define ROLLED _Pragma("unroll 1")

// Floating-point values travel as their bits. These round to nearest, and keep subnormal numbers.
DEVICE u32 add_f32(u32 a, u32 b) { return __float_as_uint(__fadd_rn(__uint_as_float(a), __uint_as_float(b))); }
DEVICE u32 multiply_f32(u32 a, u32 b) { return __float_as_uint(__fmul_rn(__uint_as_float(a), __uint_as_float(b))); }
DEVICE u32 fused_f32(u32 a, u32 b, u32 c) {
    return __float_as_uint(__fmaf_rn(__uint_as_float(a), __uint_as_float(b), __uint_as_float(c)));
}

DEVICE u64 add_f64(u64 a, u64 b) {
    return __double_as_longlong(__dadd_rn(__longlong_as_double(a), __longlong_as_double(b)));
}
DEVICE u64 multiply_f64(u64 a, u64 b) {
    return __double_as_longlong(__dmul_rn(__longlong_as_double(a), __longlong_as_double(b)));
}
DEVICE u64 fused_f64(u64 a, u64 b, u64 c) {
    return __double_as_longlong(__fma_rn(__longlong_as_double(a), __longlong_as_double(b), __longlong_as_double(c)));
}

DEVICE u32 multiply_high(u32 a, u32 b) { return __umulhi(a, b); }
DEVICE u32 count_ones(u32 a) { return __popc(a); }

// The special function unit's approximations.
#define SPECIAL(name)                                                                                                  \
    DEVICE u32 special_##name(u32 x) {                                                                                 \
        float y;                                                                                                       \
        asm(#name ".approx.f32 %0, %1;" : "=f"(y) : "f"(__uint_as_float(x)));                                          \
        return __float_as_uint(y);                                                                                     \
    }
SPECIAL(rcp) SPECIAL(rsqrt) SPECIAL(sqrt) SPECIAL(lg2) SPECIAL(ex2) SPECIAL(sin) SPECIAL(cos) SPECIAL(tanh)

// A whole warp adds A x B to a 16 x 8 matrix. With P elements to a register, lane 4g + t holds:
// elements Pt.. of A's row g in `a0` and of its row g + 8 in `a1`; elements Pt.. of B's column g in `b`;
// and the sums' columns 2t and 2t + 1, of row g in `c[0]` and `c[1]`, and of row g + 8 in `c[2]` and `c[3]`.
#define MMA(name, shape_and_types)                                                                                     \
    DEVICE void mma_##name(u32 a0, u32 a1, u32 b, u32 *c) {                                                            \
        asm volatile("mma.sync.aligned." shape_and_types " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"        \
                     : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])                                                  \
                     : "r"(a0), "r"(a1), "r"(b));                                                                      \
    }
MMA(fp16, "m16n8k8.row.col.f32.f16.f16.f32")
// These two need sm_80.
MMA(bf16, "m16n8k8.row.col.f32.bf16.bf16.f32")
MMA(tf32, "m16n8k4.row.col.f32.tf32.tf32.f32")

// sm_75 takes the rows eight at a time.
DEVICE void mma_int8(u32 a0, u32 a1, u32 b, u32 *c) {
    UNROLL for (int half = 0; half < 2; half++)
        asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
                     : "+r"(c[2 * half]), "+r"(c[2 * half + 1])
                     : "r"(half ? a1 : a0), "r"(b));
}

// As much shared memory as the launch asked for.
DEVICE volatile u32 *shared_words(void) {
    extern __shared__ u32 words[];
    return words;
}

// One clock for the whole GPU, whatever each SM's own clock does.
DEVICE u64 nanoseconds(void) {
    u64 now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now) : : "memory");
    return now;
}
