// The host twin of kernels/platform.cuh: with it a C compiler builds the real kernels into the stand-in libcuda.
#pragma once
#include "cuda/threads.h"

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef int i32;
typedef long long i64;

typedef struct __attribute__((aligned(16))) { u64 low, high; } Wide;

#define KERNEL(name, Args)                                                                                             \
    static void kernel_##name(const Args args);                                                                        \
    static void enter_##name(const void *args) { kernel_##name(*(const Args *)args); }                                 \
    __attribute__((constructor)) static void register_##name(void) { standin_register(#name, enter_##name); }          \
    static void kernel_##name(const Args args)
#define DEVICE static inline
#define UNROLL

DEVICE u32 thread_index(void) { return standin_thread.index; }
DEVICE u32 block_index(void) { return standin_thread.block; }
DEVICE u32 block_size(void) { return standin_thread.block_size; }
DEVICE u32 block_count(void) { return standin_thread.block_count; }
DEVICE u64 global_index(void) { return (u64)block_index() * block_size() + thread_index(); }
DEVICE u64 global_count(void) { return (u64)block_count() * block_size(); }

DEVICE u32 sm_id(void) {
    standin_thread.asked_sm = 1;
    return standin_thread.sm;
}

// One thread runs at a time, so every operation is atomic.
DEVICE u64 atomic_exchange(u64 *at, u64 value) {
    u64 before = *at;
    *at = value;
    return before;
}
DEVICE u64 atomic_add(u64 *at, u64 value) { return atomic_exchange(at, *at + value); }
DEVICE u64 atomic_or(u64 *at, u64 value) { return atomic_exchange(at, *at | value); }
DEVICE u64 atomic_min(u64 *at, u64 value) { return atomic_exchange(at, *at < value ? *at : value); }
DEVICE u64 atomic_max(u64 *at, u64 value) { return atomic_exchange(at, *at > value ? *at : value); }

DEVICE void warp_add(u64 *at, u64 value) { *at += value; }

DEVICE void fence(void) {}

DEVICE Wide load_streaming(const Wide *at) {
    standin_touch(at, sizeof *at);
    return *at;
}

DEVICE void store_streaming(Wide *at, Wide value) {
    standin_touch(at, sizeof *at);
    *at = value;
}
