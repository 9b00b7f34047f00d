/* NVML's sensors, error counters and process lists. */
#include "nvml.h"

/* What the driver keeps for itself, which only the first version of the memory call counts as used. */
#define RESERVED_BYTES (2ull << 20)
/* Above the largest PID that Linux gives out. */
#define HOST_PID_OFFSET 5000000
#define MAX_NVLINKS 18

READING(nvmlDeviceGetPowerUsage, "power_w", 1000)
READING(nvmlDeviceGetCurrPcieLinkGeneration, "pcie_gen", 1)
READING(nvmlDeviceGetCurrPcieLinkWidth, "pcie_width", 1)
READING(nvmlDeviceGetPcieReplayCounter, "pcie_replays", 1)
READING(nvmlDeviceGetRetiredPagesPendingStatus, "retirement_pending", 1)

int nvmlDeviceGetUtilizationRates(Device device, unsigned gpu_and_memory[2]) {
    ENTER(device);
    TRY(read_u32(device, "utilization_pct", 1, &gpu_and_memory[0]));
    return read_u32(device, "utilization_pct", 0.5, &gpu_and_memory[1]);
}

int nvmlDeviceGetTemperature(Device device, int sensor, unsigned *celsius) {
    ENTER(device);
    return sensor ? INVALID_ARGUMENT : read_u32(device, "temperature_c", 1, celsius);
}

int nvmlDeviceGetClockInfo(Device device, int clock, unsigned *mhz) {
    ENTER(device);
    return read_u32(device, clock == 2 ? "memory_clock_mhz" : "sm_clock_mhz", 1, mhz);
}

int nvmlDeviceGetCurrentClocksThrottleReasons(Device device, unsigned long long *bits) {
    ENTER(device);
    return read_u64(device, "slowdown", 1, bits);
}

int nvmlDeviceGetCurrentClocksEventReasons(Device device, unsigned long long *bits) {
    ENTER(device);
    return read_u64(device, "slowdown", 1, bits);
}

static int energy(Device device, unsigned long long *millijoules) {
    if (*standin_text(device->gpu, "energy_j")) return read_u64(device, "energy_j", 1000, millijoules);
    TRY(availability(device, "power_w"));
    *millijoules =
        (unsigned long long)(1e3 * (1e6 + standin_joules(device->gpu, standin_number(device->gpu, "power_w"))));
    return SUCCESS;
}

int nvmlDeviceGetTotalEnergyConsumption(Device device, unsigned long long *millijoules) {
    ENTER(device);
    return energy(device, millijoules);
}

struct memory_v2 {
    unsigned version;
    unsigned long long total, reserved, free, used;
};

static int memory(Device device, struct memory_v2 *info) {
    TRY(read_u64(device, "memory_mib", MIB, &info->total));
    if (*standin_text(device->gpu, "memory_used_mib")) TRY(read_u64(device, "memory_used_mib", MIB, &info->used));
    else info->used = (unsigned long long)standin_used_bytes(device->gpu);
    info->reserved = RESERVED_BYTES;
    info->free = info->total > info->reserved + info->used ? info->total - info->reserved - info->used : 0;
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo_v2(Device device, struct memory_v2 *info) {
    ENTER(device);
    return info->version == (sizeof *info | 2 << 24) ? memory(device, info) : ARGUMENT_VERSION_MISMATCH;
}

int nvmlDeviceGetMemoryInfo(Device device, unsigned long long total_free_used[3]) {
    ENTER(device);
    struct memory_v2 info;
    TRY(memory(device, &info));
    total_free_used[0] = info.total;
    total_free_used[1] = info.free;
    total_free_used[2] = info.used + info.reserved;
    return SUCCESS;
}

struct process {
    unsigned pid;
    unsigned long long bytes;
    unsigned gpu_instance, compute_instance;
};

static int list_processes(Device device, unsigned *count, struct process *processes) {
    struct tenant tenants[MAX_TENANTS];
    unsigned room = *count, offset = standin_number(NO_GPU, "host_pids") ? HOST_PID_OFFSET : 0;
    *count = (unsigned)standin_tenants(device->gpu, tenants);
    if (*count > room) return INSUFFICIENT_SIZE;
    for (unsigned i = 0; i < *count; i++) {
        /* A negative size stands for NVML_VALUE_NOT_AVAILABLE. */
        unsigned long long bytes = tenants[i].bytes < 0 ? ~0ull : (unsigned long long)tenants[i].bytes;
        processes[i] = (struct process){(unsigned)tenants[i].pid + offset, bytes, ~0u, ~0u};
    }
    return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(Device device, unsigned *count, struct process *processes) {
    ENTER(device);
    return list_processes(device, count, processes);
}

int nvmlDeviceGetComputeRunningProcesses_v2(Device device, unsigned *count, struct process *processes) {
    ENTER(device);
    return list_processes(device, count, processes);
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(Device device, unsigned *count, struct process *processes) {
    ENTER(device);
    *count = 0;
    return SUCCESS;
}

int nvmlDeviceGetEccMode(Device device, unsigned *current, unsigned *pending) {
    ENTER(device);
    TRY(read_u32(device, "ecc_enabled", 1, current));
    return read_u32(device, "ecc_enabled", 1, pending);
}

static int ecc_errors(Device device, bool uncorrected, bool lifetime, unsigned long long *count) {
    unsigned long long enabled, earlier = 0;
    TRY(read_u64(device, "ecc_enabled", 1, &enabled));
    if (!enabled) return NOT_SUPPORTED;
    if (lifetime) TRY(read_u64(device, uncorrected ? "ecc_uncorrected_total" : "ecc_corrected_total", 1, &earlier));
    TRY(read_u64(device, uncorrected ? "ecc_uncorrected" : "ecc_corrected", 1, count));
    *count += earlier;
    return SUCCESS;
}

int nvmlDeviceGetTotalEccErrors(Device device, int uncorrected, int lifetime, unsigned long long *count) {
    ENTER(device);
    return ecc_errors(device, uncorrected, lifetime, count);
}

int nvmlDeviceGetRemappedRows(Device device, unsigned *corrected, unsigned *uncorrected, unsigned *pending,
                              unsigned *failed) {
    ENTER(device);
    TRY(read_u32(device, "remapped_corrected", 1, corrected));
    TRY(read_u32(device, "remapped_uncorrected", 1, uncorrected));
    TRY(read_u32(device, "remap_pending", 1, pending));
    return read_u32(device, "remap_failed", 1, failed);
}

static int retired_pages(Device device, int uncorrected, unsigned *count, unsigned long long *addresses) {
    unsigned room = *count;
    TRY(read_u32(device, uncorrected ? "retired_uncorrected" : "retired_corrected", 1, count));
    if (*count > room) return INSUFFICIENT_SIZE;
    for (unsigned i = 0; i < *count; i++) addresses[i] = 0x10000ull * (i + 1);
    return SUCCESS;
}

int nvmlDeviceGetRetiredPages(Device device, int cause, unsigned *count, unsigned long long *addresses) {
    ENTER(device);
    return retired_pages(device, cause, count, addresses);
}

int nvmlDeviceGetRetiredPages_v2(Device device, int cause, unsigned *count, unsigned long long *addresses,
                                 unsigned long long *times) {
    ENTER(device);
    return retired_pages(device, cause, count, addresses);
}

static int nvlink(Device device, unsigned link) {
    unsigned ports;
    TRY(read_u32(device, "nvlinks", 1, &ports));
    return !ports ? NOT_SUPPORTED : link >= MAX_NVLINKS ? INVALID_ARGUMENT : link >= ports ? NOT_SUPPORTED : SUCCESS;
}

static int nvlink_state(Device device, unsigned link, unsigned long long *active) {
    TRY(nvlink(device, link));
    TRY(read_u64(device, "nvlinks_up", 1, active));
    *active = link < *active;
    return SUCCESS;
}

static int nvlink_errors(Device device, unsigned link, bool crc, unsigned long long *count) {
    TRY(nvlink(device, link));
    return read_u64(device, "nvlink_errors", link == 0 && crc, count);
}

int nvmlDeviceGetNvLinkState(Device device, unsigned link, unsigned *active) {
    ENTER(device);
    unsigned long long state;
    TRY(nvlink_state(device, link, &state));
    *active = (unsigned)state;
    return SUCCESS;
}

int nvmlDeviceGetNvLinkErrorCounter(Device device, unsigned link, int counter, unsigned long long *count) {
    ENTER(device);
    /* From Hopper on, these counters are fields. */
    if (standin_number(device->gpu, "compute_capability") >= 9) return NOT_SUPPORTED;
    return nvlink_errors(device, link, counter == 3, count);
}

struct field {
    unsigned id, scope;
    long long timestamp, latency;
    int type, status;
    unsigned long long value;
};

static int read_field(Device device, struct field *field) {
    enum { U32 = 1, U64 = 3 };
    static const struct {
        unsigned id;
        const char *key;
        double scale;
    } plain[] = {
        {1, "ecc_enabled", 1},         {29, "retired_corrected", 1},    {30, "retired_uncorrected", 1},
        {31, "retirement_pending", 1}, {82, "memory_temperature_c", 1}, {91, "nvlinks", 1},
        {94, "pcie_replays", 1},       {142, "remapped_corrected", 1},  {143, "remapped_uncorrected", 1},
        {144, "remap_pending", 1},     {145, "remap_failed", 1},        {185, "power_w", 1000},
        {186, "power_w", 1300}, /* Instant power overshoots the limit on a healthy card. */
    };
    field->type = U32;
    for (size_t i = 0; i < COUNT(plain); i++)
        if (plain[i].id == field->id) return read_u64(device, plain[i].key, plain[i].scale, &field->value);
    if (field->id == 165) return nvlink_state(device, field->scope, &field->value);
    field->type = U64;
    bool nvlink_5 = standin_number(device->gpu, "compute_capability") >= 10;
    switch (field->id) {
    case 3 ... 6: return ecc_errors(device, field->id % 2 == 0, field->id >= 5, &field->value);
    case 38:
    case 45:
    case 52:
    case 59: return nvlink_errors(device, 0, field->id == 45, &field->value);
    case 83: return energy(device, &field->value);
    case 161 ... 163:
    case 206 ... 215:
        if (nvlink_5 != (field->id >= 206)) return NOT_SUPPORTED;
        return nvlink_errors(device, field->scope, field->id == 163 || field->id == 208, &field->value);
    default: return NOT_SUPPORTED;
    }
}

int nvmlDeviceGetFieldValues(Device device, int count, struct field *fields) {
    ENTER(device);
    for (int i = 0; i < count; i++) fields[i].status = read_field(device, &fields[i]);
    return SUCCESS;
}
