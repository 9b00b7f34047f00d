/* What the machine's processes share, in a mapped file: its clock, call counts, contexts and load. */
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#include "machine.h"

#define MAX_CALLS 512
#define MAX_CONTEXTS 32
/* Like the real reading, utilisation lags behind the work. */
#define BUSY_LAG_S 0.5

struct tally {
    _Atomic uint64_t name_hash, count[1 + MAX_GPUS];
};

/* A call's place among those of its name on its GPU, from 1. */
struct number {
    uint64_t on_machine, in_process;
};

static struct {
    _Atomic double started;
    struct tally calls[MAX_CALLS];
    struct {
        _Atomic double busy_until, joules, joules_at;
        /* A context exists while its process locks its byte of the file, so it ends with the process. */
        _Atomic double context_bytes[MAX_CONTEXTS];
    } gpus[MAX_GPUS];
} *shared;

static struct tally own_calls[MAX_CALLS];
static int shared_file;
/* This process's place among each GPU's contexts, plus 1. */
static int own_place[MAX_GPUS];

static double seconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static void map_shared(void) {
    char path[4096];
    standin_path(path, "state");
    shared_file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (shared_file < 0 || ftruncate(shared_file, sizeof *shared)) standin_die("%s: %s", path, strerror(errno));
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, shared_file, 0);
    double never = 0;
    atomic_compare_exchange_strong(&shared->started, &never, seconds(CLOCK_MONOTONIC));
}

static void attach(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, map_shared);
}

double standin_now(void) {
    attach();
    return seconds(CLOCK_MONOTONIC) - shared->started;
}

void standin_sleep(double length) {
    if (length <= 0) return;
    struct timespec left = {(time_t)length, (long)((length - (double)(time_t)length) * 1e9)};
    while (nanosleep(&left, &left) && errno == EINTR) {}
}

static _Atomic uint64_t *counter(struct tally tallies[static MAX_CALLS], const char *call, int gpu) {
    uint64_t hash = 1;
    while (*call) hash = hash * 1099511628211u + (unsigned char)*call++;
    for (uint64_t place = hash;; place++) {
        uint64_t found = 0;
        if (atomic_compare_exchange_strong(&tallies[place % MAX_CALLS].name_hash, &found, hash) || found == hash)
            return &tallies[place % MAX_CALLS].count[1 + gpu];
    }
}

uint64_t standin_calls(const char *call, int gpu) {
    attach();
    return *counter(shared->calls, call, gpu);
}

static void trace(const char *call, int gpu, struct number number, const char *sabotage) {
    char path[4096];
    standin_path(path, "trace");
    int file = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    dprintf(file, "%.3f %d %d %s %llu %s %s\n", seconds(CLOCK_REALTIME), getpid(), gpu, call,
            (unsigned long long)number.on_machine, sabotage, standin_process());
    close(file);
}

/* What the rules want done to this call. */
static const char *sabotage_of(const char *call, int gpu, struct number number) {
    const struct rule *rules;
    for (size_t i = standin_rules(&rules); i--;) {
        const struct rule *rule = &rules[i];
        if (fnmatch(rule->key, call, 0) || !standin_concerns(rule, gpu)) continue;
        /* The shared count may have moved on since this call took its number. */
        double own = (double)(*rule->process ? number.in_process : number.on_machine);
        if (strcmp(rule->counted, call) ? standin_applies(rule, gpu) : own >= rule->from && own <= rule->to)
            return rule->value;
    }
    return "ok";
}

int standin_enter(const char *call, int gpu, int failure, int lost) {
    attach();
    struct number number = {++*counter(shared->calls, call, gpu), ++*counter(own_calls, call, gpu)};
    const char *sabotage = sabotage_of(call, gpu, number);
    bool healthy = !strcmp(sabotage, "ok");
    if (!healthy || standin_number(NO_GPU, "trace")) trace(call, gpu, number, sabotage);

    double delay;
    if (!strcmp(sabotage, "fail") || sscanf(sabotage, "fail:%d", &failure) == 1) return failure;
    while (!strcmp(sabotage, "hang")) pause();
    if (!strcmp(sabotage, "crash")) {
        prctl(PR_SET_DUMPABLE, 0);
        signal(SIGSEGV, SIG_DFL);
        raise(SIGSEGV);
    }
    if (sscanf(sabotage, "slow:%lf", &delay) == 1) standin_sleep(delay);
    else if (!healthy)
        standin_die("%s: `%s` is none of ok, fail, fail:CODE, hang, crash, slow:SECONDS", call, sabotage);
    return gpu != NO_GPU && standin_number(gpu, "lost") ? lost : 0;
}

static struct flock context_lock(short type, int gpu, int place) {
    return (struct flock){.l_type = type, .l_start = gpu * MAX_CONTEXTS + place, .l_len = 1};
}

void standin_occupy(int gpu, double bytes) {
    attach();
    for (int place = 0; !own_place[gpu]; place++) {
        if (place == MAX_CONTEXTS) standin_die("more than %d contexts on one GPU", MAX_CONTEXTS);
        struct flock lock = context_lock(F_WRLCK, gpu, place);
        if (!fcntl(shared_file, F_SETLK, &lock)) own_place[gpu] = place + 1;
    }
    shared->gpus[gpu].context_bytes[own_place[gpu] - 1] = bytes < 0 ? 0 : bytes;
    if (bytes < 0) {
        struct flock lock = context_lock(F_UNLCK, gpu, own_place[gpu] - 1);
        fcntl(shared_file, F_SETLK, &lock);
        own_place[gpu] = 0;
    }
}

size_t standin_tenants(int gpu, struct tenant tenants[static MAX_TENANTS]) {
    attach();
    size_t count = 0;
    for (int place = 0; place < MAX_CONTEXTS; place++) {
        double bytes = shared->gpus[gpu].context_bytes[place];
        struct flock lock = context_lock(F_WRLCK, gpu, place);
        if (place == own_place[gpu] - 1) tenants[count++] = (struct tenant){getpid(), bytes};
        else if (bytes && !fcntl(shared_file, F_GETLK, &lock) && lock.l_type != F_UNLCK)
            tenants[count++] = (struct tenant){lock.l_pid, bytes};
    }
    const struct rule *rules;
    for (size_t i = standin_rules(&rules); i-- && count < MAX_TENANTS;) {
        bool live = !strcmp(rules[i].key, "live_process");
        int pid;
        double mib;
        if (!(live || !strcmp(rules[i].key, "process")) || !standin_applies(&rules[i], gpu)) continue;
        if (sscanf(rules[i].value, "%d:%lf", &pid, &mib) != 2) standin_die("`%s` is not PID:MIB", rules[i].value);
        if (!live || !kill(pid, 0)) tenants[count++] = (struct tenant){pid, mib * MIB};
    }
    return count;
}

double standin_used_bytes(int gpu) {
    struct tenant tenants[MAX_TENANTS];
    double bytes = 0;
    for (size_t i = standin_tenants(gpu, tenants); i--;) bytes += tenants[i].bytes;
    return bytes;
}

void standin_busy_until(int gpu, double moment) {
    attach();
    shared->gpus[gpu].busy_until = moment + BUSY_LAG_S;
}

bool standin_is_busy(int gpu) {
    double now = standin_now();
    return gpu != NO_GPU && now < shared->gpus[gpu].busy_until;
}

double standin_joules(int gpu, double watts) {
    double now = standin_now(), passed = now - atomic_exchange(&shared->gpus[gpu].joules_at, now);
    return shared->gpus[gpu].joules = shared->gpus[gpu].joules + (passed > 0 ? passed * watts : 0);
}
