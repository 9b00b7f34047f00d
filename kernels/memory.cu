// Writes and checks patterns in memory, for `memory` and `bandwidth`. src/device/region.rs has the host's twin.
#include <platform.cuh>

#include "random.cuh"

// A block takes a tile of this many loads a thread, all in flight at once.
#define PER_THREAD 4
#define LISTED 32

struct Pattern {
    u64 start;
    u64 stride;
    u64 flip;
    u64 scrambled;
};

struct Miss {
    u64 index;
    u64 expected;
    u64 got;
};

struct Misses {
    u64 count;
    u64 bits;
    struct Miss listed[LISTED];
};

struct Sweep {
    Wide *region;
    struct Misses *misses;
    u64 first;
    u64 count;
    struct Pattern pattern;
    u64 descending;
};

DEVICE u64 word(struct Pattern pattern, u64 index) {
    u64 plain = pattern.start + index * pattern.stride;
    return (pattern.scrambled ? mix(plain) : plain) ^ pattern.flip;
}

// Memory that is wrong everywhere must not take minutes to count, so a thread adds its misses in one go.
DEVICE void report(struct Sweep args, u64 first, const Wide *got, u32 wrong) {
    u64 count = 0, bits = 0;
    UNROLL for (u32 i = 0; i < 2 * PER_THREAD; i++) count += wrong >> i & 1;
    u64 slot = atomic_add(&args.misses->count, count);
    UNROLL for (u32 i = 0; i < 2 * PER_THREAD; i++) {
        if (!(wrong >> i & 1)) continue;
        u64 index = 2 * (first + i / 2 * block_size()) + i % 2;
        struct Miss miss = {index, word(args.pattern, index), i % 2 ? got[i / 2].high : got[i / 2].low};
        bits |= miss.expected ^ miss.got;
        if (slot < LISTED) args.misses->listed[slot++] = miss;
    }
    if (bits & ~args.misses->bits) atomic_or(&args.misses->bits, bits);
}

// One that both reads and writes leaves the inverse of what it expected.
DEVICE void sweep(struct Sweep args, int reads, int writes) {
    // Blocks start in the order of their numbers, which gives the sweep its direction.
    u64 tile = args.descending ? block_count() - 1 - block_index() : block_index();
    u64 first = args.first + tile * block_size() * PER_THREAD + thread_index(), end = args.first + args.count;
    Wide got[PER_THREAD] = {{0, 0}};
    UNROLL for (u32 i = 0; i < PER_THREAD; i++) {
        u64 at = first + i * block_size();
        if (reads && at < end) got[i] = load_streaming(args.region + at);
    }
    u32 wrong = 0;
    UNROLL for (u32 i = 0; i < PER_THREAD; i++) {
        u64 at = first + i * block_size();
        if (at >= end) continue;
        Wide expected = {word(args.pattern, 2 * at), word(args.pattern, 2 * at + 1)};
        Wide inverse = {~expected.low, ~expected.high};
        if (reads) wrong |= ((u32)(got[i].low != expected.low) | (u32)(got[i].high != expected.high) << 1) << 2 * i;
        if (writes) store_streaming(args.region + at, reads ? inverse : expected);
    }
    if (wrong) report(args, first, got, wrong);
}

KERNEL(memory_write, struct Sweep) { sweep(args, 0, 1); }
KERNEL(memory_check, struct Sweep) { sweep(args, 1, 0); }
KERNEL(memory_invert, struct Sweep) { sweep(args, 1, 1); }
