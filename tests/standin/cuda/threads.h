/* What the host twins of the kernels' intrinsics are built from.

   Blocks run one after another, so shared memory is a `static` variable. So do a block's threads, each until it
   ends or waits for the others. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

extern struct standin_thread {
    unsigned index, block, block_size, block_count, sm;
    /* 1 on the SM that the setting `wrong_sm` names, for twins of arithmetic to spoil their result with. */
    unsigned wrong_sm;
    /* This launch has asked which SM it is on. */
    unsigned asked_sm;
    /* Bytes that this launch has moved, from which its time is worked out. */
    uint64_t traffic;
    /* An access was not aligned to its size. */
    uintptr_t misaligned;
} standin_thread;

void standin_register(const char *name, void (*kernel)(const void *args));
void standin_sync_block(void);
void standin_sync_warp(void);
/* Waits for the warp, and gives each lane's `size` bytes (64 at most) one after another. They stay valid until
   this thread's next call. */
const void *standin_warp_gather(const void *value, size_t size);

#pragma GCC visibility pop

static inline void standin_touch(const void *at, size_t size) {
    standin_thread.traffic += size;
    standin_thread.misaligned |= (uintptr_t)at & (size - 1);
}
