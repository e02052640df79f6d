/* Writes a timed plan in Chrome's trace event format. The program appears as a process, and each
 * branch as a thread. */
#include "pictures.h"

#include <math.h>

enum {
    PROCESS = 1,
    FIRST_THREAD = 2, /* viewers treat 0 and the process id specially */
};

static json_t *process_event(const json_t *plan) {
    return json_pack("{s:s, s:s, s:i, s:{s:O}}", "ph", "M", "name", "process_name", "pid", PROCESS,
                     "args", "name", json_object_get(plan, "name"));
}

static json_t *branch_event(int branch) {
    return json_pack("{s:s, s:s, s:i, s:i, s:{s:o}}", "ph", "M", "name", "thread_name", "pid",
                     PROCESS, "tid", FIRST_THREAD + branch, "args", "name",
                     json_sprintf("branch %d", branch));
}

/* Returns NULL if memory ran out. */
static json_t *thunk_details(const json_t *thunk, size_t index) {
    static const char *const keys[] = {"solver",   "reason", "m",           "n",
                                       "k",        "batch",  "flops",       "bytes",
                                       "floor_us", "bound",  "estimated_us"};
    json_t *details = json_pack("{s:I}", "thunk", (json_int_t)index);

    for (size_t i = 0; i < sizeof keys / sizeof keys[0]; i++) {
        json_t *value = json_object_get(thunk, keys[i]);

        if (value && json_object_set(details, keys[i], value) != 0) {
            json_decref(details);
            return NULL;
        }
    }
    return details;
}

/* Perfetto counts whole nanoseconds, and hides a slice that starts before the previous slice has
 * ended. So both ends are rounded inwards. */
static json_t *thunk_event(const json_t *thunk, size_t index) {
    double start_us = json_number_value(json_object_get(thunk, "start_us"));
    double end_us = start_us + json_number_value(json_object_get(thunk, "measured_us"));
    double start_ns = ceil(1e3 * start_us), length_ns = fmax(0, floor(1e3 * end_us) - start_ns);
    json_int_t branch = json_integer_value(json_object_get(thunk, "branch"));

    return json_pack("{s:s, s:O, s:O, s:i, s:I, s:f, s:f, s:o}", "ph", "X", "name",
                     json_object_get(thunk, "source"), "cat", json_object_get(thunk, "kind"), "pid",
                     PROCESS, "tid", FIRST_THREAD + branch, "ts", start_ns / 1e3, "dur",
                     length_ns / 1e3, "args", thunk_details(thunk, index));
}

static bool add_events(json_t *events, const json_t *plan) {
    const json_t *thunks = json_object_get(plan, "thunks");
    json_int_t branch_count = json_integer_value(json_object_get(plan, "branches"));
    bool added = json_array_append_new(events, process_event(plan)) == 0;

    for (int branch = 0; added && branch < branch_count; branch++)
        added = json_array_append_new(events, branch_event(branch)) == 0;

    for (size_t i = 0; added && i < json_array_size(thunks); i++) {
        const json_t *thunk = json_array_get(thunks, i);
        if (json_object_get(thunk, "measured_us"))
            added = json_array_append_new(events, thunk_event(thunk, i)) == 0;
    }
    return added;
}

bool trace_print(FILE *file, const json_t *plan) {
    json_t *trace = json_pack("{s:[], s:s, s:{s:O, s:O}}", "traceEvents", "displayTimeUnit", "ns",
                              "metadata", "device", json_object_get(plan, "target"), "run_us",
                              json_object_get(plan, "run_us"));

    bool is_printed = trace && add_events(json_object_get(trace, "traceEvents"), plan) &&
                      json_dumpf(trace, file, JSON_COMPACT | JSON_REAL_PRECISION(15)) == 0 &&
                      putc('\n', file) != EOF;
    json_decref(trace);
    return is_printed;
}
