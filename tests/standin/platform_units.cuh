// The host twin of kernels/platform_units.cuh. On the SM that `wrong_sm` names, each unit's arithmetic is off by a bit.
#pragma once
#include <math.h>
#include <platform.cuh>

#define ROLLED

DEVICE float to_f32(u32 bits) { return (union { u32 bits; float value; }){bits}.value; }
DEVICE u32 from_f32(float value) { return (union { float value; u32 bits; }){value}.bits; }
DEVICE double to_f64(u64 bits) { return (union { u64 bits; double value; }){bits}.value; }
DEVICE u64 from_f64(double value) { return (union { double value; u64 bits; }){value}.bits; }

// The sums are written as fused operations so that the compiler cannot fuse them with a product.
DEVICE u32 add_f32(u32 a, u32 b) { return from_f32(fmaf(to_f32(a), 1, to_f32(b))); }
DEVICE u32 multiply_f32(u32 a, u32 b) { return from_f32(to_f32(a) * to_f32(b)); }
DEVICE u32 fused_f32(u32 a, u32 b, u32 c) {
    return from_f32(fmaf(to_f32(a), to_f32(b), to_f32(c))) ^ standin_thread.wrong_sm;
}

DEVICE u64 add_f64(u64 a, u64 b) { return from_f64(fma(to_f64(a), 1, to_f64(b))); }
DEVICE u64 multiply_f64(u64 a, u64 b) { return from_f64(to_f64(a) * to_f64(b)); }
DEVICE u64 fused_f64(u64 a, u64 b, u64 c) {
    return from_f64(fma(to_f64(a), to_f64(b), to_f64(c))) ^ standin_thread.wrong_sm;
}

DEVICE u32 multiply_high(u32 a, u32 b) { return (u32)((u64)a * b >> 32) ^ standin_thread.wrong_sm; }
DEVICE u32 count_ones(u32 a) { return (u32)__builtin_popcount(a); }

#define SPECIAL(name, formula)                                                                                         \
    DEVICE u32 special_##name(u32 bits) {                                                                              \
        float x = to_f32(bits);                                                                                        \
        return from_f32(formula) ^ standin_thread.wrong_sm;                                                            \
    }
SPECIAL(rcp, 1 / x) SPECIAL(rsqrt, 1 / sqrtf(x)) SPECIAL(sqrt, sqrtf(x)) SPECIAL(lg2, log2f(x))
SPECIAL(ex2, exp2f(x)) SPECIAL(sin, sinf(x)) SPECIAL(cos, cosf(x)) SPECIAL(tanh, tanhf(x))

// Element `i` of a register, in each format.
DEVICE double element_tf32(u32 packed, u32 i) { return to_f32(packed & 0xffffe000u); }
DEVICE double element_bf16(u32 packed, u32 i) { return to_f32(packed >> 16 * i << 16); }
DEVICE double element_int8(u32 packed, u32 i) { return (signed char)(packed >> 8 * i); }
DEVICE double element_fp16(u32 packed, u32 i) {
    u32 bits = packed >> 16 * i;
    return to_f32((bits & 0x8000) << 16 | (bits & 0x7fff) << 13) * 0x1p112;
}

DEVICE void mma(u32 a0, u32 a1, u32 b, u32 *c, u32 per_register, double (*element)(u32, u32)) {
    struct fragment { u32 a[2], b; } own = {{a0, a1}, b};
    u32 lane = thread_index() % 32;
    const struct fragment *lanes = standin_warp_gather(&own, sizeof own);
    for (u32 out = 0; out < 4; out++) {
        const struct fragment *row = lanes + lane / 4 * 4, *column = lanes + (lane % 4 * 2 + out % 2) * 4;
        double sum = 0;
        for (u32 t = 0; t < 4; t++)
            for (u32 i = 0; i < per_register; i++) sum += element(row[t].a[out / 2], i) * element(column[t].b, i);
        c[out] = element == element_int8 ? c[out] + (u32)(i32)sum : from_f32((float)(to_f32(c[out]) + sum));
    }
    c[0] ^= standin_thread.wrong_sm;
}

DEVICE void mma_tf32(u32 a0, u32 a1, u32 b, u32 *c) { mma(a0, a1, b, c, 1, element_tf32); }
DEVICE void mma_fp16(u32 a0, u32 a1, u32 b, u32 *c) { mma(a0, a1, b, c, 2, element_fp16); }
DEVICE void mma_bf16(u32 a0, u32 a1, u32 b, u32 *c) { mma(a0, a1, b, c, 2, element_bf16); }
DEVICE void mma_int8(u32 a0, u32 a1, u32 b, u32 *c) { mma(a0, a1, b, c, 4, element_int8); }

DEVICE volatile u32 *shared_words(void) {
    static u32 words[64 << 10];
    return words;
}

// It ticks when it is read, so every SM is as fast as the next, however loaded the host is.
DEVICE u64 nanoseconds(void) {
    static u64 now;
    return now += 1000;
}
