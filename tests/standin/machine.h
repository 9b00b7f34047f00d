/* The stand-in machine that all the libraries share: its settings, its calls and its processes. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MAX_GPUS 16
#define MAX_RULES 256
#define MAX_TENANTS 256
#define MIB (1024.0 * 1024.0)
/* In place of a GPU's index: the machine itself. */
#define NO_GPU (-1)
#define COUNT(array) (sizeof(array) / sizeof *(array))

/* One line of the settings file. */
struct rule {
    int gpu;
    /* If it is not empty, the rule holds only in processes that this shell pattern matches. */
    char process[64];
    char key[64], value[128];
    /* It holds from `from` to `to`: numbers of calls of `counted`, or seconds if that is empty. */
    char counted[64];
    double from, to;
};

/* settings.c */

/* A file in the machine's folder. */
void standin_path(char path[static 4096], const char *name);
/* The rules so far. A line that is appended to the file during a run takes effect at once. */
size_t standin_rules(const struct rule **rules);
/* This process's last argument, which for runplan's children is their role: `sampler:gpu0`, `matmul:gpu1`. */
const char *standin_process(void);
/* Whether a rule is about this GPU and this process, whatever its moment. */
bool standin_concerns(const struct rule *rule, int gpu);
bool standin_applies(const struct rule *rule, int gpu);
/* The last rule for `key` that applies now, or else its default, which may be empty. */
const char *standin_text(int gpu, const char *key);
double standin_number(int gpu, const char *key);
/* Whether any rule for `key` that applies now has a pattern that matches `name`. */
bool standin_names(const char *key, const char *name);
int standin_gpus(void);
void standin_uuid(int gpu, char text[static 41]);
void standin_bus_id(int gpu, char text[static 13]);
_Noreturn void standin_die(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* state.c */

struct tenant {
    int pid;
    double bytes;
};

/* Seconds since the machine's first call. */
double standin_now(void);
void standin_sleep(double seconds);
uint64_t standin_calls(const char *call, int gpu);
/* Counts, traces and perhaps sabotages a call. Returns 0, or the error for the call to return:
   `failure` where a rule names no code, and `lost` on a lost GPU. */
int standin_enter(const char *call, int gpu, int failure, int lost);
/* Enters this process in a GPU's list with this much memory. A negative size takes it off. */
void standin_occupy(int gpu, double bytes);
size_t standin_tenants(int gpu, struct tenant tenants[static MAX_TENANTS]);
double standin_used_bytes(int gpu);
void standin_busy_until(int gpu, double moment);
bool standin_is_busy(int gpu);
/* The GPU's energy counter, brought up to now at this power. */
double standin_joules(int gpu, double watts);
