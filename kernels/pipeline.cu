// The compute stage of `pipeline`. src/device/pipeline.rs has the host's twin.
#include <platform.cuh>

#define PER_THREAD 4

struct Advance {
    u32 *elements;
    u64 count;
    u32 multiplier;
    u32 addend;
    u32 iterations;
};

// An odd multiplier makes each step a bijection, so no number of steps can wash an error out.
KERNEL(pipeline_advance, struct Advance) {
    u64 first = (u64)block_index() * block_size() * PER_THREAD + thread_index();
    u32 x[PER_THREAD];
    UNROLL for (u32 i = 0; i < PER_THREAD; i++) {
        u64 at = first + i * block_size();
        x[i] = at < args.count ? args.elements[at] : 0;
    }
    for (u32 step = 0; step < args.iterations; step++) {
        UNROLL for (u32 i = 0; i < PER_THREAD; i++) x[i] = x[i] * args.multiplier + args.addend;
    }
    UNROLL for (u32 i = 0; i < PER_THREAD; i++) {
        u64 at = first + i * block_size();
        if (at < args.count) args.elements[at] = x[i];
    }
}
