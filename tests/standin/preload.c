/* Preloaded into every process on a stand-in machine. It swaps the host's PCI bus and NVIDIA files for the
   machine's own, hides any real NVIDIA library, and withholds the symbols that the machine lacks. */
#include <dlfcn.h>
#include <linux/fcntl.h>
#include <stdarg.h>
#include <string.h>

#include "machine.h"

/* libc's headers would declare the functions below with other types, or inline them. */
int snprintf(char *, size_t, const char *, ...);

static bool starts_with_any(const char *text, const char *const prefixes[]) {
    for (; text && *prefixes; prefixes++)
        if (!strncmp(text, *prefixes, strlen(*prefixes))) return true;
    return false;
}

static void *(*real_dlsym(void))(void *, const char *) {
    static const char *const versions[] = {"GLIBC_2.34", "GLIBC_2.17", "GLIBC_2.2.5"};
    static void *found;
    for (size_t i = 0; !found && i < COUNT(versions); i++) found = dlvsym(RTLD_NEXT, "dlsym", versions[i]);
    return found;
}

#define REAL(name)                                                                                                     \
    static __typeof__(name) *real;                                                                                     \
    if (!real) real = real_dlsym()(RTLD_NEXT, #name)

void *dlopen(const char *path, int flags) {
    static const char *const nvidia[] = {"libcuda.so", "libnvidia-ml.so", "libcublasLt.so", NULL};
    REAL(dlopen);
    const char *name = path && strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    if (!starts_with_any(name, nvidia)) return real(path, flags);
    void *library = real(path, flags);
    if (!library || real_dlsym()(library, "standin_enter")) return library;
    /* Fails as the loader does for a library that is not installed. */
    char absent[4096];
    snprintf(absent, sizeof absent, "/nonexistent/%s", name);
    return real(absent, flags);
}

void *dlsym(void *library, const char *name) {
    static const char *const nvidia[] = {"cu", "nvml", NULL};
    if (starts_with_any(name, nvidia) && standin_names("lacks", name)) library = dlopen("libc.so.6", RTLD_LAZY);
    /* A tail call, so that RTLD_NEXT still counts from the caller. */
    return real_dlsym()(library, name);
}

static const char *redirect(const char *path, char moved[static 4096]) {
    static const char *const swapped[] = {"/sys/bus/pci", "/sys/module/nvidia", "/proc/driver/nvidia",
                                          "/dev/nvidia",  "/dev/dxg",           NULL};
    if (!starts_with_any(path, swapped)) return path;
    standin_path(moved, path + 1);
    return moved;
}

#define REDIRECTED(type, name, parameters, arguments)                                                                  \
    type name parameters {                                                                                             \
        REAL(name);                                                                                                    \
        char moved[4096];                                                                                              \
        path = redirect(path, moved);                                                                                  \
        return real arguments;                                                                                         \
    }

#define REDIRECTED_OPEN(name, parameters, arguments)                                                                   \
    int name parameters {                                                                                              \
        REAL(name);                                                                                                    \
        char moved[4096];                                                                                              \
        path = redirect(path, moved);                                                                                  \
        va_list rest;                                                                                                  \
        va_start(rest, flags);                                                                                         \
        unsigned mode = flags & (O_CREAT | __O_TMPFILE) ? va_arg(rest, unsigned) : 0;                                  \
        va_end(rest);                                                                                                  \
        return real arguments;                                                                                         \
    }

REDIRECTED_OPEN(open, (const char *path, int flags, ...), (path, flags, mode))
REDIRECTED_OPEN(open64, (const char *path, int flags, ...), (path, flags, mode))
REDIRECTED_OPEN(openat, (int at, const char *path, int flags, ...), (at, path, flags, mode))
REDIRECTED_OPEN(openat64, (int at, const char *path, int flags, ...), (at, path, flags, mode))
REDIRECTED(void *, opendir, (const char *path), (path))
REDIRECTED(int, access, (const char *path, int mode), (path, mode))
REDIRECTED(int, stat, (const char *path, void *status), (path, status))
REDIRECTED(int, stat64, (const char *path, void *status), (path, status))
REDIRECTED(int, lstat, (const char *path, void *status), (path, status))
REDIRECTED(int, lstat64, (const char *path, void *status), (path, status))
REDIRECTED(int, statx, (int at, const char *path, int flags, unsigned mask, void *status),
           (at, path, flags, mask, status))
REDIRECTED(long, readlink, (const char *path, char *target, size_t size), (path, target, size))
REDIRECTED(char *, realpath, (const char *path, char *resolved), (path, resolved))
