/* Runs a block's threads on one host thread. A thread gets a stack of its own only if it has to wait. */
#undef _FORTIFY_SOURCE /* It forbids jumps between stacks. */
#include <setjmp.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "cuda.h"
#include "threads.h"

#define WARP 32
#define STACK_BYTES (256 << 10)
#define MAX_GATHERED 64

struct standin_thread standin_thread;

struct barrier {
    unsigned living, waiting, releases;
};

struct fiber {
    jmp_buf resume;
    bool made, waiting;
};

static struct {
    void (*kernel)(const void *);
    const void *args;
    unsigned next_thread, releases;
    struct barrier whole, warps[MAX_BLOCK_SIZE / WARP];
} block;

static struct fiber fibers[MAX_BLOCK_SIZE], *running;
static jmp_buf scheduler;

/* swapcontext would make a system call each time. */
static void yield(void) {
    if (!_setjmp(running->resume)) _longjmp(scheduler, 1);
}

static void release_if_complete(struct barrier *barrier) {
    if (!barrier->waiting || barrier->waiting < barrier->living) return;
    barrier->waiting = 0;
    barrier->releases++;
    block.releases++;
}

static void leave(struct barrier *barrier) {
    barrier->living--;
    release_if_complete(barrier);
}

static void run_threads(void) {
    for (;; yield())
        while (block.next_thread < standin_thread.block_size) {
            unsigned index = standin_thread.index = block.next_thread++;
            block.kernel(block.args);
            leave(&block.whole);
            leave(&block.warps[index / WARP]);
        }
}

static void switch_to(struct fiber *fiber) {
    running = fiber;
    if (_setjmp(scheduler)) return;
    if (running->made) _longjmp(running->resume, 1);
    running->made = true;
    ucontext_t start;
    getcontext(&start);
    start.uc_stack.ss_size = STACK_BYTES;
    start.uc_stack.ss_sp = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    makecontext(&start, run_threads, 0);
    setcontext(&start);
}

static void wait_at(struct barrier *barrier) {
    unsigned index = standin_thread.index, releases = barrier->releases;
    barrier->waiting++;
    release_if_complete(barrier);
    running->waiting = true;
    while (barrier->releases == releases) yield();
    running->waiting = false;
    standin_thread.index = index;
}

void standin_sync_block(void) { wait_at(&block.whole); }

void standin_sync_warp(void) { wait_at(&block.warps[standin_thread.index / WARP]); }

const void *standin_warp_gather(const void *value, size_t size) {
    /* Two in turn: one lane may start the next gathering while the others still read this one. */
    static _Alignas(16) char gathered[MAX_BLOCK_SIZE / WARP][2][WARP * MAX_GATHERED];
    if (size > MAX_GATHERED) standin_die("a lane gathers more than %d bytes", MAX_GATHERED);
    unsigned warp = standin_thread.index / WARP, lane = standin_thread.index % WARP;
    char *lanes = gathered[warp][block.warps[warp].releases % 2];
    memcpy(lanes + lane * size, value, size);
    standin_sync_warp();
    return lanes;
}

void run_block(void (*kernel)(const void *), const void *args) {
    unsigned size = standin_thread.block_size, used = 0;
    block = (__typeof__(block)){kernel, args, .whole.living = size};
    for (unsigned first = 0; first < size; first += WARP)
        block.warps[first / WARP].living = size - first < WARP ? size - first : WARP;
    while (block.next_thread < size) switch_to(&fibers[used++]);
    while (block.whole.living) {
        unsigned releases = block.releases, living = block.whole.living;
        for (unsigned i = 0; i < used; i++)
            if (fibers[i].waiting) switch_to(&fibers[i]);
        if (block.releases == releases && block.whole.living == living) standin_die("a block's threads are deadlocked");
    }
}
