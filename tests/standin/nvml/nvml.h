/* What the files of the stand-in NVML share. */
#pragma once

#include "../machine.h"

enum {
    SUCCESS = 0,
    UNINITIALIZED = 1,
    INVALID_ARGUMENT = 2,
    NOT_SUPPORTED = 3,
    NOT_FOUND = 6,
    INSUFFICIENT_SIZE = 7,
    DRIVER_NOT_LOADED = 9,
    TIMEOUT = 10,
    GPU_IS_LOST = 15,
    ARGUMENT_VERSION_MISMATCH = 25,
    UNKNOWN = 999,
};

typedef const struct device {
    int gpu;
} *Device;

#define TRY(expression)                                                                                                \
    do {                                                                                                               \
        int status_ = (expression);                                                                                    \
        if (status_) return status_;                                                                                   \
    } while (0)

/* The first line of each call: on the machine or a GPU's index, or on a handle. */
#define ENTER_ON(gpu) TRY(enter(__func__, gpu))
#define ENTER(device) TRY((device) ? enter(__func__, (device)->gpu) : INVALID_ARGUMENT)

int enter(const char *call, int gpu);
Device device_at(int gpu);
/* The error that a setting of `unsupported` or `failed` stands for. */
int availability(Device device, const char *key);
int read_u32(Device device, const char *key, double scale, unsigned *value);
int read_u64(Device device, const char *key, double scale, unsigned long long *value);

/* A call that gives one setting, as a 32-bit number. */
#define READING(call, key, scale)                                                                                      \
    int call(Device device, unsigned *value) {                                                                         \
        ENTER(device);                                                                                                 \
        return read_u32(device, key, scale, value);                                                                    \
    }
