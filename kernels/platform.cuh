// Everything that the kernels use beyond plain C. tests/standin has a twin of this file that runs them
// on the host, so include it as <platform.cuh>: the include path then decides which one is meant.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef int i32;
typedef long long i64;

// Sixteen bytes, which move in one instruction.
typedef struct __align__(16) { u64 low, high; } Wide;

// A kernel takes one struct by value, and calls it `args`.
#define KERNEL(name, Args) extern "C" __global__ void name(const Args args)
#define DEVICE static __device__ __forceinline__
#define UNROLL _Pragma("unroll")

// Grids and blocks have one dimension.
DEVICE u32 thread_index(void) { return threadIdx.x; }
DEVICE u32 block_index(void) { return blockIdx.x; }
DEVICE u32 block_size(void) { return blockDim.x; }
DEVICE u32 block_count(void) { return gridDim.x; }
DEVICE u64 global_index(void) { return (u64)blockIdx.x * blockDim.x + threadIdx.x; }
DEVICE u64 global_count(void) { return (u64)gridDim.x * blockDim.x; }

DEVICE u32 sm_id(void) {
    u32 id;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(id));
    return id;
}

// Each gives the value that was there before.
DEVICE u64 atomic_add(u64 *at, u64 value) { return atomicAdd(at, value); }
DEVICE u64 atomic_or(u64 *at, u64 value) { return atomicOr(at, value); }
DEVICE u64 atomic_min(u64 *at, u64 value) { return atomicMin(at, value); }
DEVICE u64 atomic_max(u64 *at, u64 value) { return atomicMax(at, value); }
DEVICE u64 atomic_exchange(u64 *at, u64 value) { return atomicExch(at, value); }

// Adds every thread's value to `*at`, with one atomic a warp. All threads of a warp must call it together.
DEVICE void warp_add(u64 *at, u64 value) {
    UNROLL for (int step = 16; step > 0; step /= 2) value += __shfl_down_sync(0xffffffffu, value, step);
    if (threadIdx.x % 32 == 0) atomicAdd(at, value);
}

// Other blocks see this thread's earlier writes before its later ones.
DEVICE void fence(void) { __threadfence(); }

// For data that is touched once: it is the first to leave the caches.
DEVICE Wide load_streaming(const Wide *at) {
    Wide value;
    asm volatile("ld.global.cs.v2.u64 {%0, %1}, [%2];" : "=l"(value.low), "=l"(value.high) : "l"(at) : "memory");
    return value;
}

DEVICE void store_streaming(Wide *at, Wide value) {
    asm volatile("st.global.cs.v2.u64 [%0], {%1, %2};" : : "l"(at), "l"(value.low), "l"(value.high) : "memory");
}
