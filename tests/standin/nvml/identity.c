/* NVML's start-up, its handles, and what each GPU is. */
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "nvml.h"

static atomic_int users;

int enter(const char *call, int gpu) { return users ? standin_enter(call, gpu, UNKNOWN, GPU_IS_LOST) : UNINITIALIZED; }

Device device_at(int gpu) {
    static struct device devices[MAX_GPUS];
    devices[gpu].gpu = gpu;
    return &devices[gpu];
}

int availability(Device device, const char *key) {
    const char *text = standin_text(device->gpu, key);
    return !strcmp(text, "unsupported") ? NOT_SUPPORTED : !strcmp(text, "failed") ? UNKNOWN : SUCCESS;
}

int read_u64(Device device, const char *key, double scale, unsigned long long *value) {
    if (!value) return INVALID_ARGUMENT;
    TRY(availability(device, key));
    double number = standin_number(device->gpu, key) * scale;
    *value = number >= 0x1p64 ? ~0ull : number < 0 ? (unsigned long long)(long long)number : (unsigned long long)number;
    return SUCCESS;
}

int read_u32(Device device, const char *key, double scale, unsigned *value) {
    unsigned long long wide;
    if (!value) return INVALID_ARGUMENT;
    TRY(read_u64(device, key, scale, &wide));
    *value = (unsigned)wide;
    return SUCCESS;
}

static int give_text(const char *text, char *buffer, unsigned size) {
    if (strlen(text) >= size) return INSUFFICIENT_SIZE;
    strcpy(buffer, text);
    return SUCCESS;
}

static int read_text(Device device, const char *key, char *buffer, unsigned size) {
    TRY(availability(device, key));
    return give_text(standin_text(device->gpu, key), buffer, size);
}

static int start(const char *call) {
    TRY(standin_enter(call, NO_GPU, UNKNOWN, 0));
    if (!*standin_text(NO_GPU, "driver")) return DRIVER_NOT_LOADED;
    users++;
    return SUCCESS;
}

int nvmlInit_v2(void) { return start(__func__); }

int nvmlInitWithFlags(unsigned flags) { return start(__func__); }

int nvmlShutdown(void) {
    ENTER_ON(NO_GPU);
    users--;
    return SUCCESS;
}

const char *nvmlErrorString(int status) { return status ? "Stand-in error" : "Success"; }

int nvmlSystemGetDriverVersion(char *version, unsigned size) {
    ENTER_ON(NO_GPU);
    return give_text(standin_text(NO_GPU, "driver"), version, size);
}

int nvmlSystemGetNVMLVersion(char *version, unsigned size) {
    ENTER_ON(NO_GPU);
    char text[160];
    snprintf(text, sizeof text, "%d.%s", (int)standin_number(NO_GPU, "cuda") / 1000, standin_text(NO_GPU, "driver"));
    return give_text(text, version, size);
}

int nvmlSystemGetCudaDriverVersion_v2(int *version) {
    ENTER_ON(NO_GPU);
    *version = (int)standin_number(NO_GPU, "cuda");
    return SUCCESS;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    ENTER_ON(NO_GPU);
    *count = (unsigned)standin_gpus();
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device *device) {
    if (index >= (unsigned)standin_gpus()) return INVALID_ARGUMENT;
    ENTER_ON((int)index);
    *device = device_at((int)index);
    return SUCCESS;
}

int nvmlDeviceGetHandleByUUID(const char *wanted, Device *device) {
    for (int gpu = 0; gpu < standin_gpus(); gpu++) {
        char uuid[41];
        standin_uuid(gpu, uuid);
        if (strcmp(uuid, wanted)) continue;
        ENTER_ON(gpu);
        *device = device_at(gpu);
        return SUCCESS;
    }
    return NOT_FOUND;
}

int nvmlDeviceGetIndex(Device device, unsigned *index) {
    ENTER(device);
    *index = (unsigned)device->gpu;
    return SUCCESS;
}

int nvmlDeviceGetUUID(Device device, char *buffer, unsigned size) {
    ENTER(device);
    char uuid[41];
    standin_uuid(device->gpu, uuid);
    return give_text(uuid, buffer, size);
}

int nvmlDeviceGetName(Device device, char *name, unsigned size) {
    ENTER(device);
    return read_text(device, "name", name, size);
}

int nvmlDeviceGetVbiosVersion(Device device, char *version, unsigned size) {
    ENTER(device);
    return read_text(device, "vbios", version, size);
}

int nvmlDeviceGetSerial(Device device, char *buffer, unsigned size) {
    ENTER(device);
    unsigned long long first;
    char serial[32];
    TRY(read_u64(device, "serial", 1, &first));
    snprintf(serial, sizeof serial, "%llu", first + (unsigned)device->gpu);
    return give_text(serial, buffer, size);
}

struct pci_info {
    char legacy_bus_id[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char bus_id[32];
};

int nvmlDeviceGetPciInfo_v3(Device device, struct pci_info *info) {
    ENTER(device);
    char address[13];
    standin_bus_id(device->gpu, address);
    *info = (struct pci_info){.device_id = 0x233010de, .subsystem_id = 0x16c110de};
    sscanf(address, "%x:%x", &info->domain, &info->bus);
    /* Unlike sysfs, NVML writes capitals, and eight digits of domain. */
    snprintf(info->legacy_bus_id, sizeof info->legacy_bus_id, "0000:%02X:00.0", info->bus & 0xff);
    snprintf(info->bus_id, sizeof info->bus_id, "00000000:%02X:00.0", info->bus);
    return SUCCESS;
}

static int capability(Device device, int *major, int *minor) {
    TRY(availability(device, "compute_capability"));
    sscanf(standin_text(device->gpu, "compute_capability"), "%d.%d", major, minor);
    return SUCCESS;
}

int nvmlDeviceGetCudaComputeCapability(Device device, int *major, int *minor) {
    ENTER(device);
    return capability(device, major, minor);
}

int nvmlDeviceGetNumGpuCores(Device device, unsigned *cores) {
    ENTER(device);
    int major, minor;
    TRY(capability(device, &major, &minor));
    return read_u32(device, "sms", major == 7 || (major == 8 && minor == 0) ? 64 : 128, cores);
}

int nvmlDeviceGetMaxClockInfo(Device device, int clock, unsigned *mhz) {
    ENTER(device);
    return read_u32(device, clock == 2 ? "max_memory_clock_mhz" : "max_sm_clock_mhz", 1, mhz);
}

int nvmlDeviceGetMigMode(Device device, unsigned *current, unsigned *pending) {
    ENTER(device);
    TRY(read_u32(device, "mig", 1, current));
    return read_u32(device, "mig", 1, pending);
}

READING(nvmlDeviceGetBrand, "brand", 1)
READING(nvmlDeviceGetComputeMode, "compute_mode", 1)
READING(nvmlDeviceGetNumaNodeId, "numa_node", 1)
READING(nvmlDeviceGetMemoryBusWidth, "memory_bus_width", 1)
READING(nvmlDeviceGetMaxPcieLinkGeneration, "max_pcie_gen", 1)
READING(nvmlDeviceGetMaxPcieLinkWidth, "max_pcie_width", 1)
READING(nvmlDeviceGetPowerManagementDefaultLimit, "default_power_limit_w", 1000)
READING(nvmlDeviceGetPowerManagementLimit, "power_limit_w", 1000)
READING(nvmlDeviceGetEnforcedPowerLimit, "power_limit_w", 1000)
