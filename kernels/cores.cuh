// Every warp does the same work, and leaves a digest of it beside the number of its SM.
// src/device/cores/reference.rs has the host's twin of each chain that is exactly defined.
#pragma once
#include <platform.cuh>
#include <platform_units.cuh>

#include "random.cuh"

enum Circuit { FP32, FP64, INT32, SFU, SHARED, MMA_FP16, MMA_INT8, MMA_BF16, MMA_TF32 };

// A tensor core's sums start again from zero after this many steps, before they can lose a bit.
#define STEPS_IN_A_SUM 8

struct Outcome {
    u64 digest;
    u64 nanoseconds;
    // Zero if the warp never ran.
    u64 sm_plus_one;
};

// For `runplan selftest`: flips bits in one result of one thread. A mask of zero does nothing.
struct Flip {
    u32 sm;
    u32 thread;
    u32 step;
    u32 mask;
};

struct Task {
    struct Outcome *outcomes;
    u64 seed;
    // An operand is random in these bits, and takes the rest from its scale.
    u64 keep;
    u64 scales[3];
    u32 steps;
    u32 repeats;
    u32 shared_words;
    struct Flip flip;
};

// Operands never depend on results, and folding is a bijection of both the digest and the result.
// So one wrong result always changes the digest, however long the chain goes on.
struct Chain {
    u32 noise;
    u32 digest;
};

DEVICE u32 draw(struct Chain *chain) {
    chain->noise = chain->noise * 0x2c9277b5u + 0xac564b05u;
    return chain->noise ^ chain->noise >> 15;
}

DEVICE u32 operand(struct Chain *chain, struct Task task, int which) {
    return (draw(chain) & (u32)task.keep) | (u32)task.scales[which];
}

DEVICE u64 wide_operand(struct Chain *chain, struct Task task, int which) {
    u64 high = draw(chain), low = draw(chain);
    return ((high << 32 | low) & task.keep) | task.scales[which];
}

DEVICE void fold(struct Chain *chain, u32 result) {
    u32 sum = chain->digest * 0x9e3779b1u + result;
    chain->digest = sum << 13 | sum >> 19;
}

DEVICE void fold_wide(struct Chain *chain, u64 result) {
    fold(chain, (u32)result);
    fold(chain, (u32)(result >> 32));
}

DEVICE void step_fp32(struct Chain *chain, struct Task task, u32 flip) {
    u32 a = operand(chain, task, 0), b = operand(chain, task, 1), c = operand(chain, task, 2);
    u32 product = multiply_f32(a, b);
    fold(chain, fused_f32(a, b, c) ^ flip);
    fold(chain, product);
    fold(chain, add_f32(product, c));
}

DEVICE void step_fp64(struct Chain *chain, struct Task task, u32 flip) {
    u64 a = wide_operand(chain, task, 0), b = wide_operand(chain, task, 1), c = wide_operand(chain, task, 2);
    u64 product = multiply_f64(a, b);
    fold_wide(chain, fused_f64(a, b, c) ^ flip);
    fold_wide(chain, product);
    fold_wide(chain, add_f64(product, c));
}

DEVICE void step_int32(struct Chain *chain, struct Task task, u32 flip) {
    u32 a = operand(chain, task, 0), b = operand(chain, task, 1), c = operand(chain, task, 2);
    fold(chain, (a * b + c) ^ flip);
    fold(chain, multiply_high(a, c));
    fold(chain, (a << b % 32) - (c >> a % 32));
    fold(chain, (a < b ? a : b) + count_ones((a & b) ^ c));
}

DEVICE void step_sfu(struct Chain *chain, struct Task task, u32 flip) {
    u32 any = operand(chain, task, 0), positive = any & 0x7fffffffu, moderate = operand(chain, task, 1);
    fold(chain, special_rcp(any) ^ flip);
    fold(chain, special_rsqrt(positive));
    fold(chain, special_sqrt(positive));
    fold(chain, special_lg2(positive));
    fold(chain, special_ex2(moderate));
    fold(chain, special_sin(moderate));
    fold(chain, special_cos(moderate));
    fold(chain, special_tanh(moderate));
}

DEVICE void step_tensor(struct Chain *chain, struct Task task, u32 flip, enum Circuit circuit, u32 *sums) {
    u32 a0 = operand(chain, task, 0), a1 = operand(chain, task, 0), b = operand(chain, task, 1);
    if (circuit == MMA_FP16) mma_fp16(a0, a1, b, sums);
    if (circuit == MMA_INT8) mma_int8(a0, a1, b, sums);
    if (circuit == MMA_BF16) mma_bf16(a0, a1, b, sums);
    if (circuit == MMA_TF32) mma_tf32(a0, a1, b, sums);
    UNROLL for (int i = 0; i < 4; i++) {
        // NVIDIA does not define the sign of a sum that comes to zero.
        u32 sum = circuit != MMA_INT8 && sums[i] << 1 == 0 ? 0 : sums[i];
        fold(chain, i == 0 ? sum ^ flip : sum);
    }
}

// Fills this thread's share of the shared memory and reads it back, as often as it takes.
DEVICE void through_shared(struct Chain *chain, struct Task task, u32 mask) {
    // The seed picks the thread's bank. Each word is stored under a key, so that two addresses that are one show.
    u32 first = thread_index() ^ (u32)task.seed % block_size(), share = task.shared_words / block_size();
    for (u32 done = 0; done < task.steps; done += share) {
        u32 count = task.steps - done < share ? task.steps - done : share;
        for (u32 i = 0, at = first; i < count; i++, at += block_size())
            shared_words()[at] = draw(chain) ^ at * 0x9e3779b1u ^ (done + i == task.flip.step ? mask : 0);
        for (u32 i = 0, at = first; i < count; i++, at += block_size())
            fold(chain, shared_words()[at] ^ at * 0x9e3779b1u);
    }
}

DEVICE void run_chain(struct Chain *chain, struct Task task, u32 mask, enum Circuit circuit) {
    u32 sums[4];
    for (u32 done = 0; done < task.steps; done += STEPS_IN_A_SUM) {
        UNROLL for (int i = 0; i < 4; i++) sums[i] = 0;
        ROLLED for (u32 step = 0; step < STEPS_IN_A_SUM; step++) {
            u32 flip = done + step == task.flip.step ? mask : 0;
            if (circuit == FP32) step_fp32(chain, task, flip);
            else if (circuit == FP64) step_fp64(chain, task, flip);
            else if (circuit == INT32) step_int32(chain, task, flip);
            else if (circuit == SFU) step_sfu(chain, task, flip);
            else step_tensor(chain, task, flip, circuit, sums);
        }
    }
}

DEVICE void test(struct Task task, enum Circuit circuit) {
    u64 began = nanoseconds(), digest = 0;
    u32 sm = sm_id(), lane = thread_index() % 32;
    for (u32 repeat = 0; repeat < task.repeats; repeat++) {
        // The lanes pass 32 streams of operands round, so each meets new data while the host computes each
        // stream once. In a matrix, a lane's data has its place.
        u32 stream = circuit >= MMA_FP16 ? lane : (lane + repeat) % 32;
        u32 mask = repeat == 0 && sm == task.flip.sm && thread_index() == task.flip.thread ? task.flip.mask : 0;
        struct Chain chain = {(u32)random_word(task.seed, stream), 0};
        if (circuit == SHARED) through_shared(&chain, task, mask);
        else run_chain(&chain, task, mask, circuit);
        digest += mix((u64)stream << 32 | chain.digest);
    }
    struct Outcome *outcome = task.outcomes + global_index() / 32;
    warp_add(&outcome->digest, digest);
    if (lane == 0) {
        outcome->nanoseconds = nanoseconds() - began;
        outcome->sm_plus_one = (u64)sm + 1;
    }
}
