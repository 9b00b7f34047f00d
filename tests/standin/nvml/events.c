/* NVML's event sets, which deliver Xids. */
#include <stdlib.h>
#include <string.h>

#include "nvml.h"

#define XID_EVENT 0x8ull
#define FELL_OFF_THE_BUS 79

struct event_set {
    /* A set serves one GPU, as each of the product's samplers does. */
    Device device;
    bool delivered[MAX_RULES];
};

struct event {
    Device device;
    unsigned long long type, data;
    unsigned gpu_instance, compute_instance;
};

int nvmlEventSetCreate(struct event_set **set) {
    ENTER_ON(NO_GPU);
    *set = calloc(1, sizeof **set);
    return SUCCESS;
}

int nvmlEventSetFree(struct event_set *set) {
    TRY(standin_enter(__func__, set->device ? set->device->gpu : NO_GPU, UNKNOWN, SUCCESS));
    free(set);
    return SUCCESS;
}

int nvmlDeviceGetSupportedEventTypes(Device device, unsigned long long *types) {
    ENTER(device);
    *types = availability(device, "xid") ? 0 : XID_EVENT;
    return SUCCESS;
}

int nvmlDeviceRegisterEvents(Device device, unsigned long long types, struct event_set *set) {
    ENTER(device);
    TRY(availability(device, "xid"));
    if (types & ~XID_EVENT) return NOT_SUPPORTED;
    if (set->device && set->device != device) standin_die("an event set serves one GPU");
    set->device = device;
    return SUCCESS;
}

/* Unlike the real one it also gives Xids from before the set was made, so that no test races a sampler's start. */
static unsigned long long next_xid(struct event_set *set) {
    const struct rule *rules;
    size_t count = standin_rules(&rules);
    for (size_t i = 0; i < count; i++) {
        bool lost = !strcmp(rules[i].key, "lost") && atoi(rules[i].value);
        if (set->delivered[i] || !(lost || !strcmp(rules[i].key, "xid"))) continue;
        if (!standin_applies(&rules[i], set->device->gpu)) continue;
        set->delivered[i] = true;
        return lost ? FELL_OFF_THE_BUS : strtoull(rules[i].value, NULL, 10);
    }
    return 0;
}

int nvmlEventSetWait_v2(struct event_set *set, struct event *event, unsigned timeout_ms) {
    if (!set || !set->device) return INVALID_ARGUMENT;
    TRY(standin_enter(__func__, set->device->gpu, UNKNOWN, SUCCESS));
    for (double limit = standin_now() + timeout_ms / 1e3;; standin_sleep(0.005)) {
        *event = (struct event){set->device, XID_EVENT, next_xid(set), ~0u, ~0u};
        if (event->data) return SUCCESS;
        if (standin_number(set->device->gpu, "lost")) return GPU_IS_LOST;
        if (standin_now() >= limit) return TIMEOUT;
    }
}
