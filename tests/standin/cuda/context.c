/* The CUDA driver's start-up, its devices and their primary contexts. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cuda.h"

#define CONTEXT_BYTES (4 * MIB)
#define PROHIBITED 2
#define EXCLUSIVE_PROCESS 3

static bool started;
/* The GPU behind each of CUDA's ordinals. */
static int visible[MAX_GPUS], visible_count;
static struct context contexts[MAX_GPUS];
static __thread struct context *current;
static pthread_mutex_t driver_lock = PTHREAD_MUTEX_INITIALIZER;

#define ENTER_ON(device) TRY(device >= 0 && device < visible_count ? enter(__func__, visible[device]) : INVALID_DEVICE)

int enter(const char *call, int gpu) {
    return started ? standin_enter(call, gpu, UNKNOWN, LAUNCH_FAILED) : NOT_INITIALIZED;
}

struct context *standin_context(void) { return current && current->users ? current : NULL; }

int standin_lock(void) { return pthread_mutex_lock(&driver_lock); }

void standin_unlock(int *unused) { pthread_mutex_unlock(&driver_lock); }

int standin_capability(int gpu) { return (int)(standin_number(gpu, "compute_capability") * 10 + 0.5); }

/* An entry of CUDA_VISIBLE_DEVICES is a place in CUDA's order, or the start of one GPU's UUID. */
static int gpu_named(const char *entry, const int *all, int count) {
    char *end, uuid[41];
    long place = strtol(entry, &end, 10);
    if (end != entry) return !*end && place >= 0 && place < count ? all[place] : NO_GPU;
    int found = NO_GPU, matches = 0;
    for (int i = 0; i < count; i++) {
        standin_uuid(all[i], uuid);
        if (*entry && !strncmp(uuid, entry, strlen(entry))) found = all[i], matches++;
    }
    return matches == 1 ? found : NO_GPU;
}

static int find_devices(void) {
    const char *order = getenv("CUDA_DEVICE_ORDER"), *chosen = getenv("CUDA_VISIBLE_DEVICES");
    bool reversed = standin_number(NO_GPU, "cuda_reversed") && !(order && !strcmp(order, "PCI_BUS_ID"));
    int all[MAX_GPUS], count = 0;
    for (int i = 0; i < standin_gpus(); i++) {
        int gpu = reversed ? standin_gpus() - 1 - i : i;
        if (!standin_number(gpu, "hidden_from_cuda")) all[count++] = gpu;
    }
    memcpy(visible, all, sizeof all);
    visible_count = chosen ? 0 : count;
    for (char *rest = chosen ? strdupa(chosen) : NULL, *entry; (entry = strsep(&rest, ","));) {
        int gpu = gpu_named(entry, all, count);
        /* The real driver stops at the first entry that names nothing, and refuses a repeat. */
        if (gpu == NO_GPU) break;
        for (int i = 0; i < visible_count; i++)
            if (visible[i] == gpu) return INVALID_DEVICE;
        visible[visible_count++] = gpu;
    }
    return visible_count && *standin_text(NO_GPU, "driver") ? SUCCESS : NO_DEVICE;
}

int cuInit(unsigned flags) {
    TRY(standin_enter(__func__, NO_GPU, UNKNOWN, SUCCESS));
    LOCKED();
    if (!started) TRY(find_devices());
    started = true;
    return SUCCESS;
}

/* The real driver tears contexts down as the process exits. Rules know that as the call `cuUnload`. */
__attribute__((destructor)) static void unload(void) {
    for (int gpu = 0; gpu < MAX_GPUS; gpu++)
        if (contexts[gpu].users) enter("cuUnload", gpu);
}

int cuDriverGetVersion(int *version) {
    TRY(standin_enter(__func__, NO_GPU, UNKNOWN, SUCCESS));
    *version = (int)standin_number(NO_GPU, "cuda");
    return SUCCESS;
}

int cuGetErrorName(int code, const char **name) {
#define NAMED(error)                                                                                                   \
    { error, "CUDA_ERROR_" #error }
    static const struct {
        int code;
        const char *name;
    } names[] = {
        NAMED(INVALID_VALUE),
        NAMED(OUT_OF_MEMORY),
        NAMED(NOT_INITIALIZED),
        NAMED(DEVICE_UNAVAILABLE),
        NAMED(NO_DEVICE),
        NAMED(INVALID_DEVICE),
        NAMED(INVALID_CONTEXT),
        NAMED(NO_BINARY_FOR_GPU),
        NAMED(INVALID_HANDLE),
        NAMED(NOT_FOUND),
        NAMED(NOT_READY),
        NAMED(LAUNCH_FAILED),
        NAMED(UNKNOWN),
        NAMED(MISALIGNED_ADDRESS),
        NAMED(INVALID_PTX),
        NAMED(PEER_ACCESS_UNSUPPORTED),
        {214, "CUDA_ERROR_ECC_UNCORRECTABLE"},
        {700, "CUDA_ERROR_ILLEGAL_ADDRESS"},
        {802, "CUDA_ERROR_SYSTEM_NOT_READY"},
    };
    *name = NULL;
    for (size_t i = 0; i < COUNT(names); i++)
        if (names[i].code == code) *name = names[i].name;
    return *name ? SUCCESS : INVALID_VALUE;
}

int cuDeviceGetCount(int *count) {
    TRY(enter(__func__, NO_GPU));
    *count = visible_count;
    return SUCCESS;
}

int cuDeviceGet(int *device, int ordinal) {
    ENTER_ON(ordinal);
    *device = ordinal;
    return SUCCESS;
}

int cuDeviceGetUuid(unsigned char bytes[16], int device) {
    ENTER_ON(device);
    char uuid[41], *digits = uuid + strlen("GPU-");
    standin_uuid(visible[device], uuid);
    for (int i = 0; i < 16; i++, digits += 2) {
        digits += *digits == '-';
        sscanf(digits, "%2hhx", &bytes[i]);
    }
    return SUCCESS;
}

static int attribute_of(int gpu, int attribute) {
    switch (attribute) {
    case 1: return MAX_BLOCK_SIZE;
    case 8: return 48 << 10; /* Shared memory for a block. */
    case 10: return 32;      /* The warp's size. */
    case 13: return (int)standin_number(gpu, "max_sm_clock_mhz") * 1000;
    case 16: return (int)standin_number(gpu, "sms");
    case 18: return 0; /* Memory is shared with the host. */
    case 19:
    case 41: return 1; /* Host memory can be mapped, and addressing is unified. */
    case 20: return (int)standin_number(gpu, "compute_mode");
    case 36: return (int)standin_number(gpu, "max_memory_clock_mhz") * 1000;
    case 37: return (int)standin_number(gpu, "memory_bus_width");
    case 38: return 256 << 10; /* The L2 cache. */
    case 39: return 2048;      /* Threads on an SM. */
    case 40: return 3;         /* Copy engines. */
    case 75: return standin_capability(gpu) / 10;
    case 76: return standin_capability(gpu) % 10;
    case 81:
    case 97: return 64 << 10; /* Shared memory on an SM, and the most that a block can ask for. */
    default: standin_die("device attribute %d is not modelled", attribute);
    }
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    ENTER_ON(device);
    *value = attribute_of(visible[device], attribute);
    return SUCCESS;
}

int cuDevicePrimaryCtxSetFlags_v2(int device, unsigned flags) {
    ENTER_ON(device);
    return SUCCESS;
}

int cuDevicePrimaryCtxRetain(struct context **context, int device) {
    ENTER_ON(device);
    LOCKED();
    int gpu = visible[device], mode = (int)standin_number(gpu, "compute_mode");
    *context = &contexts[gpu];
    if (!contexts[gpu].users) {
        double used = standin_used_bytes(gpu);
        if (mode == PROHIBITED || (mode == EXCLUSIVE_PROCESS && used)) return DEVICE_UNAVAILABLE;
        if (used + CONTEXT_BYTES > standin_number(gpu, "memory_mib") * MIB) return OUT_OF_MEMORY;
        contexts[gpu] = (struct context){.gpu = gpu, .bytes = CONTEXT_BYTES, .default_stream.context = *context};
        standin_occupy(gpu, CONTEXT_BYTES);
    }
    contexts[gpu].users++;
    return SUCCESS;
}

int cuDevicePrimaryCtxRelease_v2(int device) {
    ENTER_ON(device);
    LOCKED();
    struct context *context = &contexts[visible[device]];
    if (!context->users) return INVALID_CONTEXT;
    if (!--context->users) standin_occupy(context->gpu, -1);
    return SUCCESS;
}

int cuCtxSetCurrent(struct context *context) {
    TRY(enter(__func__, context ? context->gpu : NO_GPU));
    current = context;
    return SUCCESS;
}

int cuCtxSynchronize(void) {
    ENTER();
    wait_until(current->end);
    return SUCCESS;
}

static bool are_peers(int gpu, int other) {
    return gpu != other && standin_number(gpu, "peer_access") && standin_number(other, "peer_access");
}

int cuDeviceCanAccessPeer(int *can, int device, int peer) {
    ENTER_ON(device);
    if (peer < 0 || peer >= visible_count) return INVALID_DEVICE;
    *can = are_peers(visible[device], visible[peer]);
    return SUCCESS;
}

int cuCtxEnablePeerAccess(struct context *peer, unsigned flags) {
    ENTER();
    if (!are_peers(current->gpu, peer->gpu)) return PEER_ACCESS_UNSUPPORTED;
    if (current->reaches[peer->gpu]) return PEER_ACCESS_ALREADY_ENABLED;
    current->reaches[peer->gpu] = true;
    return SUCCESS;
}
