/* Control flow as the planner sees it. The pass `control-flow` outlines each loop and conditional
 * into programs of their own, and leaves a custom call whose attribute `control` says how those
 * bodies run. The call's aliased results are the carried values. */
#pragma once

#include "ir/program.h"

enum control_kind {
    CONTROL_COUNTED, /* the body runs `count` times, and the host launches each iteration */
    CONTROL_WHILE,   /* the body runs while operand 0, a carried s32, is not 0 */
    CONTROL_CASE,    /* the body runs whose number is operand 0, or else the last body */
};

/* A port of a body is one of the call's operands or results, or else a window of one. A window is a
 * range of a row-major array that moves with each iteration, as the slices of a scan do. */
struct body_port {
    int argument; /* the number of the operand or of the result */
    bool is_window;
    symint start, step; /* in elements */
};

struct body {
    dotrt_program *program;
    LIST(struct body_port) ports[2]; /* by dotrt_side */
};

struct control {
    enum control_kind kind;
    symint count; /* at least 1 */
    struct body *bodies;
    int body_count;
};
