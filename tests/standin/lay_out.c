/* `lay-out LIBRARIES`: fills the folder $STANDIN with the libraries and system files that its settings describe. */
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "machine.h"

#define NVIDIA 0x10de
#define INTEL 0x8086
#define GPU_CLASS 0x030200
#define AUDIO_CLASS 0x040300
#define BRIDGE_CLASS 0x068000

/* The full path of a file in the machine's folder, whose parents now exist. */
__attribute__((format(printf, 1, 2))) static const char *place(const char *format, ...) {
    static char path[4096];
    char name[256];
    va_list args;
    va_start(args, format);
    vsnprintf(name, sizeof name, format, args);
    va_end(args);
    standin_path(path, name);
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = 0;
        mkdir(path, 0755);
    }
    return path;
}

__attribute__((format(printf, 2, 3))) static void write_file(const char *path, const char *format, ...) {
    FILE *file = fopen(path, "w");
    if (!file) standin_die("%s: %s", path, strerror(errno));
    va_list args;
    va_start(args, format);
    vfprintf(file, format, args);
    va_end(args);
    fclose(file);
}

static void link_to(const char *target, const char *path) {
    if (symlink(target, path)) standin_die("%s: %s", path, strerror(errno));
}

static void pci_device(const char *address, int vendor, int class, const char *driver, int node) {
    write_file(place("sys/bus/pci/devices/%s/vendor", address), "0x%04x\n", vendor);
    write_file(place("sys/bus/pci/devices/%s/device", address), "0x2330\n");
    write_file(place("sys/bus/pci/devices/%s/class", address), "0x%06x\n", class);
    write_file(place("sys/bus/pci/devices/%s/numa_node", address), "%d\n", node);
    if (!driver) return;
    char target[64];
    snprintf(target, sizeof target, "../../drivers/%s", driver);
    place("sys/bus/pci/drivers/%s/", driver);
    link_to(target, place("sys/bus/pci/devices/%s/driver", address));
}

static void bus(void) {
    int bound = standin_gpus(), passed = bound + (int)standin_number(NO_GPU, "vfio_gpus");
    int all = passed + (int)standin_number(NO_GPU, "unbound_gpus");
    pci_device("0000:00:00.0", INTEL, BRIDGE_CLASS, NULL, -1);
    /* An NVSwitch and a card's audio function are NVIDIA's and have no driver here, yet are no GPUs. */
    if (all) pci_device("0000:05:00.0", NVIDIA, BRIDGE_CLASS, NULL, 0);
    if (all) pci_device("0000:1a:00.1", NVIDIA, AUDIO_CLASS, NULL, 0);
    for (int gpu = 0; gpu < all; gpu++) {
        char address[13];
        standin_bus_id(gpu, address);
        const char *driver = gpu < bound ? "nvidia" : gpu < passed ? "vfio-pci" : NULL;
        pci_device(address, NVIDIA, GPU_CLASS, driver, (int)standin_number(gpu, "numa_node"));
    }
}

static void kernel_module(const char *version) {
    write_file(place("proc/driver/nvidia/version"), "NVRM version: NVIDIA UNIX x86_64 Kernel Module  %s\n", version);
    write_file(place("sys/module/nvidia/version"), "%s\n", version);
    write_file(place("dev/nvidiactl"), "\n");
    for (int gpu = 0; gpu < standin_gpus(); gpu++) {
        char address[13], uuid[41];
        standin_bus_id(gpu, address);
        standin_uuid(gpu, uuid);
        write_file(place("dev/nvidia%d", gpu), "\n");
        write_file(place("proc/driver/nvidia/gpus/%s/information", address),
                   "Model: \t\t %s\nGPU UUID: \t %s\nBus Location: \t %s\nDevice Minor: \t %d\n",
                   standin_text(gpu, "name"), uuid, address, gpu);
    }
}

static void install(const char *libraries, const char *built, const char *version) {
    char target[4096], name[64];
    snprintf(target, sizeof target, "%s/%s", libraries, built);
    snprintf(name, sizeof name, "%s.%s", built, version);
    if (!standin_names("lacks", name)) link_to(target, place("lib/%s", name));
}

int main(int argc, char **argv) {
    if (argc != 2) standin_die("usage: STANDIN=FOLDER lay-out LIBRARIES");
    bus();
    if (*standin_text(NO_GPU, "driver")) kernel_module(standin_text(NO_GPU, "driver"));
    install(argv[1], "libnvidia-ml.so", "1");
    install(argv[1], "libcuda.so", "1");
    install(argv[1], "libcublasLt.so", standin_text(NO_GPU, "cublaslt"));
    /* The machine's clock starts with the first real call. */
    unlink(place("state"));
    return 0;
}
