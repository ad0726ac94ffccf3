/* Puts a program's own numbers on the timeline of the xjob job that it runs in. Link with -lxjob.
 *
 * A push takes no lock and never blocks. Threads and forked children can push; signal handlers
 * must not. Outside a job, nothing happens.
 *
 * Strings are copied. NULL is the empty string, and bytes that are not UTF-8 become U+FFFD.
 */
#ifndef XJOB_H
#define XJOB_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Can be copied, and used by any thread or forked child. It is never freed. */
typedef struct xjob_metric {
    uint32_t id;
} xjob_metric;

/* Types, with the call that pushes to each. */
enum {
    XJOB_GAUGE = 1,     /* xjob_push: a finite number */
    XJOB_COUNTER = 2,   /* xjob_push: an amount to add, not negative */
    XJOB_HISTOGRAM = 3, /* xjob_push: a number to record, not negative */
    XJOB_INTEGER = 4,   /* xjob_push_integer */
    XJOB_FLAG = 5,      /* xjob_push_integer: 0 or 1 */
    XJOB_TIMESTAMP = 6, /* xjob_push_integer: nanoseconds since the Unix epoch */
    XJOB_TEXT = 7       /* xjob_push_text: cut at 1,024 bytes */
};

/* What a metric's values belong to. */
enum { XJOB_SCOPE_PROCESS = 0, XJOB_SCOPE_UNIT = 1, XJOB_SCOPE_JOB = 2 };

/* A name has up to 128 bytes of letters, digits and _ . - / : and starts with a letter or _.
 * Declaring a name and type again gives the same metric, with its first description.
 * A value is stored only when it has moved by `step`; 0 stores all.
 * With an unknown type or scope, or too many names, pushes to the result count as dropped. */
xjob_metric xjob_declare(const char *name, int type, const char *description, const char *unit,
                         int scope, double step);

static inline xjob_metric xjob_gauge(const char *name) {
    return xjob_declare(name, XJOB_GAUGE, NULL, NULL, XJOB_SCOPE_PROCESS, 0);
}

static inline xjob_metric xjob_counter(const char *name) {
    return xjob_declare(name, XJOB_COUNTER, NULL, NULL, XJOB_SCOPE_PROCESS, 0);
}

static inline xjob_metric xjob_histogram(const char *name) {
    return xjob_declare(name, XJOB_HISTOGRAM, NULL, NULL, XJOB_SCOPE_PROCESS, 0);
}

/* The supervisor refuses, and counts, a value that does not suit the metric. */
void xjob_push(xjob_metric metric, double value);
void xjob_push_integer(xjob_metric metric, int64_t value);
void xjob_push_text(xjob_metric metric, const char *value);

/* Begins a named span of this thread's time. Regions nest. */
void xjob_region_begin(const char *name);
/* Ends this thread's innermost region, if there is one. */
void xjob_region_end(void);

/* Whether this process runs in a job whose supervisor it can reach. */
bool xjob_in_job(void);
/* How many of this process's pushes found no room. */
uint64_t xjob_dropped(void);

/* The value that `xjob param set` last gave a name in this job. The result is `otherwise` if it has
 * none, if it is not of that type, and outside a job. A process's first read waits for its
 * supervisor to read the log; later ones only read memory. */
double xjob_param(const char *name, double otherwise);
int64_t xjob_param_integer(const char *name, int64_t otherwise);
/* true, yes, on or 1; false, no, off or 0. */
bool xjob_param_flag(const char *name, bool otherwise);
/* Copies as much as fits, with a zero byte; 1,025 bytes hold any. If the name has no value, it
 * returns false and leaves `value` as it is. */
bool xjob_param_text(const char *name, char *value, size_t size);

typedef struct xjob_change {
    char name[129];
    char value[1025];
    bool is_set; /* false, with an empty value, after `xjob param unset` */
} xjob_change;

/* Gives each thread the parameters that are set already, and then each change in order. Returns
 * false if none came in time: 0 polls, and a negative time waits for ever. */
bool xjob_next_change(xjob_change *change, double timeout_s);

#ifdef __cplusplus
}
#endif

#endif
