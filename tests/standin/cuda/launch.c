/* Modules and launches. A name in a module's PTX stands for the same kernel, compiled for the host. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "cuda.h"
#include "threads.h"

#define MAX_KERNELS 256
#define LAUNCH_LATENCY_S 1e-7
/* What a thread is taken to move through plain pointers, where the twins cannot count it. */
#define PLAIN_BYTES 32.0

static struct kernel {
    const char *name;
    void (*run)(const void *args);
} kernels[MAX_KERNELS];
static size_t kernel_count;

struct module {
    struct context *context;
    char *ptx;
};

struct function {
    struct context *context;
    const struct kernel *kernel;
    int most_shared_bytes;
};

void standin_register(const char *name, void (*run)(const void *)) {
    kernels[kernel_count++] = (struct kernel){name, run};
}

int cuModuleLoadData(struct module **module, const char *ptx) {
    ENTER();
    const char *target = strstr(ptx, ".target sm_");
    if (!target) return INVALID_PTX;
    if (atoi(target + strlen(".target sm_")) > standin_capability(standin_context()->gpu)) return NO_BINARY_FOR_GPU;
    *module = malloc(sizeof **module);
    **module = (struct module){standin_context(), strdup(ptx)};
    return SUCCESS;
}

int cuModuleGetFunction(struct function **function, struct module *module, const char *name) {
    ENTER();
    char entry[256];
    snprintf(entry, sizeof entry, ".entry %s(", name);
    if (!strstr(module->ptx, entry)) return NOT_FOUND;
    for (size_t i = 0; i < kernel_count; i++) {
        if (strcmp(kernels[i].name, name)) continue;
        *function = malloc(sizeof **function);
        **function = (struct function){module->context, &kernels[i], 48 << 10};
        return SUCCESS;
    }
    standin_die("the PTX has a kernel `%s`, but no source in kernels/ does", name);
}

int cuFuncSetAttribute(struct function *function, int attribute, int value) {
    ENTER();
    if (attribute != 8) standin_die("function attribute %d is not modelled", attribute);
    function->most_shared_bytes = value;
    return SUCCESS;
}

static double processor_seconds(void) {
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return (double)used.tv_sec + (double)used.tv_nsec * 1e-9;
}

int cuLaunchKernel(struct function *function, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned threads,
                   unsigned block_y, unsigned block_z, unsigned shared_bytes, struct stream *stream, void **parameters,
                   void **extra) {
    ENTER();
    TRY(standin_resolve(&stream));
    if (function->context != stream->context) return INVALID_HANDLE;
    if (!blocks || blocks > INT32_MAX || !threads || threads > MAX_BLOCK_SIZE || !parameters) return INVALID_VALUE;
    if (shared_bytes > (unsigned)function->most_shared_bytes) return INVALID_VALUE;
    if (grid_y * grid_z * block_y * block_z != 1) standin_die("grids and blocks have one dimension");

    LOCKED();
    int gpu = stream->context->gpu;
    unsigned sms = (unsigned)standin_number(gpu, "sms");
    int wrong_sm = *standin_text(gpu, "wrong_sm") ? (int)standin_number(gpu, "wrong_sm") : -1;
    double began = processor_seconds();
    standin_busy_until(gpu, standin_now());
    standin_thread = (struct standin_thread){.block_size = threads, .block_count = blocks};
    for (; standin_thread.block < blocks; standin_thread.block++) {
        standin_thread.sm = standin_thread.block % sms;
        standin_thread.wrong_sm = (int)standin_thread.sm == wrong_sm;
        run_block(function->kernel->run, parameters[0]);
    }
    if (standin_thread.misaligned) return MISALIGNED_ADDRESS;
    standin_stick_bits();

    /* A kernel that works the SMs runs at the host's speed, and any other at the memory's. */
    double bytes = standin_thread.traffic ? (double)standin_thread.traffic : PLAIN_BYTES * blocks * threads;
    double seconds = standin_thread.asked_sm && !standin_thread.traffic
                         ? (processor_seconds() - began) / standin_number(gpu, "speed")
                         : bytes / memory_bytes_per_second(gpu);
    standin_queue(stream, COMPUTE, LAUNCH_LATENCY_S + seconds);
    return SUCCESS;
}
