/* What the files of the stand-in CUDA driver share, and what cuBLASLt takes from it.

   Work is done as it is queued. Its time on the device is simulated, and waits last until that time has passed. */
#pragma once

#include "../machine.h"

#define MAX_BLOCK_SIZE 1024

enum {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    DEVICE_UNAVAILABLE = 46,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    NO_BINARY_FOR_GPU = 209,
    PEER_ACCESS_UNSUPPORTED = 217,
    INVALID_PTX = 218,
    INVALID_HANDLE = 400,
    NOT_FOUND = 500,
    NOT_READY = 600,
    PEER_ACCESS_ALREADY_ENABLED = 704,
    MISALIGNED_ADDRESS = 716,
    LAUNCH_FAILED = 719,
    UNKNOWN = 999,
};

/* Each does one thing at a time. */
enum engine { COMPUTE, UPLOAD, DOWNLOAD, ENGINES };

/* When some work is over: on the simulated clock, and on the machine's. */
struct moment {
    double simulated, real;
};

struct stream {
    struct context *context;
    struct moment end;
    struct graph *recording;
};

struct context {
    int gpu, users;
    double bytes, engine_free[ENGINES];
    struct moment end;
    struct stream default_stream;
    bool reaches[MAX_GPUS];
};

#define TRY(expression)                                                                                                \
    do {                                                                                                               \
        int status_ = (expression);                                                                                    \
        if (status_) return status_;                                                                                   \
    } while (0)

/* The first line of each call that needs a current context. */
#define ENTER() TRY(standin_context() ? enter(__func__, standin_context()->gpu) : INVALID_CONTEXT)

/* Holds the driver's one lock to the end of the scope. Nothing sleeps under it. */
#define LOCKED() __attribute__((cleanup(standin_unlock))) int locked_ = standin_lock()

/* context.c */
int enter(const char *call, int gpu);
struct context *standin_context(void);
int standin_lock(void);
void standin_unlock(int *unused);
/* Ten times the major number plus the minor: 90. */
int standin_capability(int gpu);

/* stream.c */
/* Replaces a handle of the default stream, and checks that the stream is the current context's. */
int standin_resolve(struct stream **stream);
void standin_queue(struct stream *stream, enum engine engine, double seconds);
void wait_until(struct moment moment);

/* graph.c */
int standin_record(struct graph *graph, int (*call)(const void *, struct stream *), const void *arguments, size_t size);

/* memory.c */
/* The GPU whose memory holds the whole range, or else one of these. */
enum { PINNED = -1, PAGEABLE = -2, OUT_OF_RANGE = -3 };
int standin_owner(const void *start, size_t bytes);
double memory_bytes_per_second(int gpu);
/* Lets bad memory have its effect on what was just written. */
void standin_stick_bits(void);

/* threads.c */
void run_block(void (*kernel)(const void *), const void *args);
