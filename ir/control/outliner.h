/* What the files of the pass `control-flow` share. The pass copies each region of a program into a
 * body of its own, or inlines the region where that is faster. */
#pragma once

#include "ir/control/control.h"
#include "ir/control/regions.h"
#include "ir/passes/passes.h"

/* A value of one of the programs that are being written. */
struct copied {
    struct scope *scope;
    int value;
};

/* A call with its bodies, while the bodies are being written. */
struct outlined_call {
    struct scope *caller;
    struct control *control;
    struct values operands; /* in the caller's program */
    struct values results;  /* a carry or a case for each, or the loop for its flag */
    LIST(int64_t) aliases;  /* for each result, the operand that it starts as, or -1 */
};

/* A program that is being written: the outermost one, or a body. */
struct scope {
    struct emitter to;
    struct outlined_call *call; /* NULL for the outermost program */
    struct body *body;
    struct table imports; /* maps a value of the caller's program to the body's own */
    double repeats;       /* how often the host launches the program in one run */
};

struct outliner {
    struct rewrite *rewrite;
    struct arena *scratch;
    const dotrt_program *from;
    struct regions regions;
    struct copied *copies; /* by instruction of `from`: its latest copy */
    bool *is_given;        /* by instruction of `from`: a window stands for it */
};

/* ---- outline.c ---- */

/* Returns a copy as a value of the scope. A value of an outer scope becomes a parameter. */
int scope_value(struct outliner *outliner, struct scope *scope, struct copied copied);

static inline int scope_operand(struct outliner *outliner, struct scope *scope, int value) {
    return scope_value(outliner, scope, outliner->copies[value]);
}

/* Copies the listed instructions into the scope. The carries and the given instructions among them
 * must have their copies already. */
void copy_members(struct outliner *outliner, struct scope *scope, struct values members);

struct outlined_call *call_begin(struct outliner *outliner, struct scope *caller,
                                 enum control_kind kind, int body_count);

/* These return the number of the new operand or result. `initial` is an operand, or -1. */
int call_add_operand(struct outliner *outliner, struct outlined_call *call, int value);
int call_add_result(struct outliner *outliner, struct outlined_call *call, int like, int initial);

/* Appends the call, and returns its first result. The other results follow. */
int call_finish(struct outlined_call *call, const struct outliner *outliner, const char *name);

/* Returns NULL after an error, which the caller's emitter then holds. */
struct scope *body_begin(struct outliner *outliner, struct outlined_call *call, int number,
                         const char *name);

/* Adds a parameter with the type and the dimensions of `like`, and returns its value. */
int body_add_parameter(struct outliner *outliner, struct scope *scope,
                       const struct instruction *like, struct body_port port);

/* Like body_add_parameter, for the operand that a result starts as. The parameter also stands for
 * that operand's value wherever the body uses the value. */
int body_import_as(struct outliner *outliner, struct scope *scope, int operand);

/* `alias` is the number of the body's parameter that the result replaces, or -1. */
void body_add_result(struct outliner *outliner, struct scope *scope, int value,
                     struct body_port port, int alias);

/* Hands the body's error, if any, to the caller's emitter. */
void body_finish(struct scope *scope);

/* True if a body would compute the value again, and not take it as a parameter. */
bool is_rematerialised(const dotrt_program *program, int value);

/* ---- loops.c and cases.c ---- */

void outline_loop(struct outliner *outliner, struct scope *scope, int value);
void outline_conditional(struct outliner *outliner, struct scope *scope, int first);
