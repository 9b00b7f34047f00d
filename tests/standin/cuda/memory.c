/* Device and pinned memory, the copies between them, and the ways in which both go wrong. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cuda.h"

#define MAX_ALLOCATIONS 4096
#define RESERVED_BYTES (2 * MIB)
#define COPY_LATENCY_S 1e-7
#define PEER_BYTES_PER_SECOND 350e9

static struct allocation {
    char *start;
    size_t bytes;
    int owner;
} allocations[MAX_ALLOCATIONS];
static size_t allocation_count;

static size_t page_size(void) { return (size_t)sysconf(_SC_PAGESIZE); }

static size_t whole_pages(size_t bytes) { return (bytes + page_size() - 1) / page_size() * page_size(); }

static double free_bytes(int gpu) {
    return fmax(0, standin_number(gpu, "memory_mib") * MIB - RESERVED_BYTES - standin_used_bytes(gpu));
}

static bool read_pair(int gpu, const char *key, size_t *first, size_t *second) {
    return sscanf(standin_text(gpu, key), "%zi:%zi", first, second) == 2;
}

static int allocate(void **start, size_t bytes, int owner) {
    size_t mapped = whole_pages(bytes), page = page_size(), one, other;
    if (!bytes) return INVALID_VALUE;
    if (allocation_count == MAX_ALLOCATIONS) return OUT_OF_MEMORY;
    bool aliased = owner != PINNED && read_pair(owner, "alias", &one, &other) && one < bytes && other < bytes;
    int flags = MAP_ANONYMOUS | (aliased ? MAP_SHARED : MAP_PRIVATE);
    char *memory = mmap(NULL, mapped + page, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (memory == MAP_FAILED) return OUT_OF_MEMORY;
    /* A kernel that overruns its buffer crashes, and one that counts on zeros gets none. */
    mprotect(memory + mapped, page, PROT_NONE);
    memset(memory, 0xa5, (size_t)fmin((double)bytes, MIB));
    if (aliased)
        mremap(memory + one / page * page, 0, page, MREMAP_MAYMOVE | MREMAP_FIXED, memory + other / page * page);
    allocations[allocation_count++] = (struct allocation){memory, bytes, owner};
    *start = memory;
    return SUCCESS;
}

static void account(double bytes) {
    struct context *context = standin_context();
    standin_occupy(context->gpu, context->bytes += bytes);
}

static int release(void *start, int owner) {
    LOCKED();
    for (struct allocation *found = allocations; found < allocations + allocation_count; found++) {
        if (found->start != start || found->owner != owner) continue;
        if (owner != PINNED) account(-(double)found->bytes);
        munmap(start, whole_pages(found->bytes) + page_size());
        *found = allocations[--allocation_count];
        return SUCCESS;
    }
    return INVALID_VALUE;
}

int standin_owner(const void *range, size_t bytes) {
    const char *start = range;
    for (struct allocation *each = allocations; each < allocations + allocation_count; each++)
        if (start >= each->start && start < each->start + each->bytes)
            return start + bytes <= each->start + each->bytes ? each->owner : OUT_OF_RANGE;
    return start ? PAGEABLE : OUT_OF_RANGE;
}

void standin_stick_bits(void) {
    size_t offset, bit;
    for (struct allocation *each = allocations; each < allocations + allocation_count; each++)
        if (each->owner != PINNED && read_pair(each->owner, "stuck_bit", &offset, &bit) &&
            offset + bit / 8 < each->bytes)
            each->start[offset + bit / 8] |= (char)(1 << bit % 8);
}

int cuMemGetInfo_v2(size_t *free, size_t *total) {
    ENTER();
    *free = (size_t)free_bytes(standin_context()->gpu);
    *total = (size_t)(standin_number(standin_context()->gpu, "memory_mib") * MIB - RESERVED_BYTES);
    return SUCCESS;
}

int cuMemAlloc_v2(void **start, size_t bytes) {
    ENTER();
    LOCKED();
    if ((double)bytes > free_bytes(standin_context()->gpu)) return OUT_OF_MEMORY;
    TRY(allocate(start, bytes, standin_context()->gpu));
    account((double)bytes);
    return SUCCESS;
}

int cuMemFree_v2(void *start) {
    ENTER();
    return release(start, standin_context()->gpu);
}

int cuMemHostAlloc(void **start, size_t bytes, unsigned flags) {
    ENTER();
    LOCKED();
    return allocate(start, bytes, PINNED);
}

int cuMemFreeHost(void *start) {
    ENTER();
    return release(start, PINNED);
}

double memory_bytes_per_second(int gpu) {
    double rated = standin_number(gpu, "max_memory_clock_mhz") * 2e6 * standin_number(gpu, "memory_bus_width") / 8;
    return 0.93 * rated * standin_number(gpu, "speed");
}

static double link_bytes_per_second(int gpu) {
    double generation = fmax(1, standin_number(gpu, "pcie_gen")), lanes = fmax(1, standin_number(gpu, "pcie_width"));
    return 0.85 * 0.123e9 * pow(2, generation) * lanes * standin_number(gpu, "link_speed");
}

static bool is_spoiled(int from, int to) {
    if (from < 0) return standin_number(to, "wrong_upload");
    const char *victim = standin_text(from, "wrong_copy_to");
    return *victim && (strcmp(victim, "host") ? atoi(victim) == to : to < 0);
}

enum side { HOST, DEVICE };

static int copy(char *to, enum side to_side, const char *from, enum side from_side, size_t bytes,
                struct stream *stream) {
    TRY(standin_resolve(&stream));
    if (!bytes) return SUCCESS;
    LOCKED();
    int source = standin_owner(from, bytes), target = standin_owner(to, bytes), gpu = stream->context->gpu;
    if (source == OUT_OF_RANGE || (source >= 0) != from_side) return INVALID_VALUE;
    if (target == OUT_OF_RANGE || (target >= 0) != to_side) return INVALID_VALUE;
    if ((source >= 0 && standin_number(source, "lost")) || (target >= 0 && standin_number(target, "lost")))
        return LAUNCH_FAILED;
    memmove(to, from, bytes);
    if (is_spoiled(source, target)) to[bytes / 2] ^= 0x10;
    standin_stick_bits();

    double rate = link_bytes_per_second(gpu);
    if (source == target) rate = memory_bytes_per_second(gpu) / 2;
    else if (from_side == to_side && stream->context->reaches[source == gpu ? target : source])
        rate = PEER_BYTES_PER_SECOND;
    else if (from_side == to_side || source == PAGEABLE || target == PAGEABLE) rate /= 4;
    enum engine engine = source == target ? COMPUTE : target == gpu ? UPLOAD : DOWNLOAD;
    standin_queue(stream, engine, COPY_LATENCY_S + (double)bytes / rate);
    return SUCCESS;
}

int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t bytes, struct stream *stream) {
    ENTER();
    return copy(to, DEVICE, from, HOST, bytes, stream);
}

int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t bytes, struct stream *stream) {
    ENTER();
    return copy(to, HOST, from, DEVICE, bytes, stream);
}

int cuMemcpyDtoDAsync_v2(void *to, const void *from, size_t bytes, struct stream *stream) {
    ENTER();
    return copy(to, DEVICE, from, DEVICE, bytes, stream);
}

int cuMemcpyPeerAsync(void *to, struct context *to_context, const void *from, struct context *from_context,
                      size_t bytes, struct stream *stream) {
    ENTER();
    if (standin_owner(to, bytes) != to_context->gpu || standin_owner(from, bytes) != from_context->gpu)
        return INVALID_VALUE;
    return copy(to, DEVICE, from, DEVICE, bytes, stream);
}

int cuMemsetD8Async(void *start, unsigned char byte, size_t bytes, struct stream *stream) {
    ENTER();
    TRY(standin_resolve(&stream));
    LOCKED();
    if (standin_owner(start, bytes) < PINNED) return INVALID_VALUE;
    memset(start, byte, bytes);
    standin_stick_bits();
    standin_queue(stream, COMPUTE, COPY_LATENCY_S + (double)bytes / memory_bytes_per_second(stream->context->gpu));
    return SUCCESS;
}
