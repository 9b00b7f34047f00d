/* Reads the machine's settings: lines of `[gpuN] [in PROCESS] KEY=VALUE [@WHEN]`, of which the last that holds wins. */
#include <fnmatch.h>
#include <math.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "defaults.h"
#include "machine.h"

static struct rule rules[MAX_RULES];
static size_t rule_count;
static long bytes_read;
static pthread_mutex_t reading = PTHREAD_MUTEX_INITIALIZER;

void standin_die(const char *format, ...) {
    va_list args;
    va_start(args, format);
    fputs("stand-in: ", stderr);
    vfprintf(stderr, format, args);
    fputc('\n', stderr);
    abort();
}

void standin_path(char path[static 4096], const char *name) {
    const char *folder = getenv("STANDIN");
    if (!folder) standin_die("STANDIN does not name a machine's folder");
    snprintf(path, 4096, "%s/%s", folder, name);
}

static const char *default_of(const char *key) {
    for (size_t i = 0; i < COUNT(DEFAULTS); i++)
        if (!strcmp(DEFAULTS[i].key, key)) return DEFAULTS[i].value;
    return NULL;
}

static bool is_call(const char *key) {
    return !default_of(key) &&
           (!strncmp(key, "nvml", 4) || (!strncmp(key, "cu", 2) && !strchr("d_", key[2])) || *key == '*');
}

/* `2s`, `2s-3s`, `CALL#5` or `CALL#5-6`. In a rule on a call, CALL may be left out. */
static bool parse_when(struct rule *rule, char *when) {
    char *hash = strchr(when, '#');
    if (!hash) return sscanf(when, "%lfs-%lfs", &rule->from, &rule->to) >= 1;
    *hash = 0;
    snprintf(rule->counted, sizeof rule->counted, "%s", *when ? when : rule->key);
    return sscanf(hash + 1, "%lf-%lf", &rule->from, &rule->to) >= 1;
}

static void unescape(char *to, size_t size, const char *from) {
    while (*from && --size) {
        unsigned byte;
        bool escaped = sscanf(from, "\\x%2x", &byte) == 1;
        *to++ = escaped ? (char)byte : *from;
        from += escaped ? 4 : 1;
    }
    *to = 0;
}

static struct rule parse(char *line) {
    struct rule rule = {.gpu = NO_GPU, .to = INFINITY};
    int skipped = 0;
    if (sscanf(line, "gpu%d %n", &rule.gpu, &skipped) == 1) line += skipped;
    if (sscanf(line, "in %63s %n", rule.process, &skipped) == 1) line += skipped;
    char *value = strchr(line, '='), *when = strstr(line, " @");
    if (!value) standin_die("`%s` is not [gpuN] [in PROCESS] KEY=VALUE [@WHEN]", line);
    *value++ = 0;
    if (when) *when = 0;
    snprintf(rule.key, sizeof rule.key, "%.63s", line);
    unescape(rule.value, sizeof rule.value, value);
    if (!default_of(line) && !is_call(line)) standin_die("`%s` is neither a call nor in defaults.h", line);
    if (when && !parse_when(&rule, when + 2)) standin_die("the rule on `%s` has a bad @WHEN", line);
    return rule;
}

size_t standin_rules(const struct rule **all) {
    char path[4096], line[512];
    struct stat status;
    standin_path(path, "settings");
    pthread_mutex_lock(&reading);
    FILE *file = !stat(path, &status) && status.st_size > bytes_read ? fopen(path, "re") : NULL;
    if (file) {
        fseek(file, bytes_read, SEEK_SET);
        for (char *end; fgets(line, sizeof line, file) && (end = strchr(line, '\n')); bytes_read = ftell(file)) {
            *end = 0;
            if (rule_count == MAX_RULES) standin_die("more than %d settings", MAX_RULES);
            if (*line) {
                rules[rule_count] = parse(line);
                __atomic_fetch_add(&rule_count, 1, __ATOMIC_RELEASE);
            }
        }
        fclose(file);
    }
    pthread_mutex_unlock(&reading);
    *all = rules;
    return rule_count;
}

/* Each call reads the file as it is entered, which is often enough. */
static size_t known_rules(void) {
    const struct rule *all;
    size_t count = __atomic_load_n(&rule_count, __ATOMIC_ACQUIRE);
    return count ? count : standin_rules(&all);
}

static char process[64];

/* glibc passes a library's constructor the program's arguments. */
__attribute__((constructor)) static void name_process(int argc, char **argv) {
    snprintf(process, sizeof process, "%s", argc && argv[argc - 1] ? argv[argc - 1] : "");
}

const char *standin_process(void) { return process; }

bool standin_concerns(const struct rule *rule, int gpu) {
    return (rule->gpu == NO_GPU || rule->gpu == gpu) && (!*rule->process || !fnmatch(rule->process, process, 0));
}

bool standin_applies(const struct rule *rule, int gpu) {
    if (!standin_concerns(rule, gpu)) return false;
    if (!rule->from && isinf(rule->to)) return true;
    double at = *rule->counted ? (double)standin_calls(rule->counted, gpu) : standin_now();
    return at >= rule->from && at <= rule->to;
}

const char *standin_text(int gpu, const char *key) {
    for (size_t i = known_rules(); i--;)
        if (!strcmp(rules[i].key, key) && standin_applies(&rules[i], gpu)) return rules[i].value;
    const char *value = default_of(key);
    if (!value) standin_die("`%s` is not in defaults.h", key);
    return value;
}

double standin_number(int gpu, const char *key) {
    char *rest;
    double value = strtod(standin_text(gpu, key), &rest);
    if (*rest == '|' && standin_is_busy(gpu)) return strtod(rest + 1, NULL);
    return *rest == '+' ? value + strtod(rest, NULL) * standin_now() : value;
}

bool standin_names(const char *key, const char *name) {
    for (size_t i = known_rules(); i--;)
        if (!strcmp(rules[i].key, key) && !fnmatch(rules[i].value, name, 0) && standin_applies(&rules[i], NO_GPU))
            return true;
    return false;
}

int standin_gpus(void) {
    int gpus = (int)standin_number(NO_GPU, "gpus");
    if (gpus > MAX_GPUS) standin_die("more than %d GPUs", MAX_GPUS);
    return gpus;
}

void standin_uuid(int gpu, char text[static 41]) {
    snprintf(text, 41, "GPU-%08x-57a4-4d11-8000-%012x", 0xa0c0ffeeu + 0x1000000u * (unsigned)gpu, (unsigned)gpu);
}

void standin_bus_id(int gpu, char text[static 13]) { snprintf(text, 13, "0000:%02x:00.0", (0x1a + gpu) & 0xff); }
