/* For --as-written: reports where a plan runs a module's cuBLAS calls differently than XLA does. */
#include "thunks/explain/explain.h"

static const char *departure_of(dotrt_plan *plan, const struct thunk *step) {
    if (!plan->target.tensor_cores)
        return "runs on the CPU, which has neither XLA's algorithm nor TF32";
    if (step->reason)
        return arena_printf(&plan->arena, "needs a step of its own, since %s", step->reason);
    if (step->kind != THUNK_CONTRACTION && step->kind != THUNK_GEMM)
        return "has a part that runs as a kernel of its own, and not in the library's call";
    if (step->kind != THUNK_GEMM || step->gemm.calls > 1)
        return "is not one call of cuBLASLt";
    return step->contraction.pinned_algorithm
               ? NULL
               : "names no algorithm of cuBLASLt, so it gets the first";
}

/* Returns the number of the cuBLAS call in the module that a step belongs to, or -1. */
static int call_of(const dotrt_program *program, const struct thunk *step) {
    int call = program_xla_call(program, step->source);

    for (int i = 0; call < 0 && i < step->fused.count; i++)
        call = program_xla_call(program, step->fused.items[i]);
    return call;
}

void note_departures(dotrt_plan *plan) {
    const dotrt_program *program = plan->program;
    struct text notice = {.arena = &plan->arena};
    bool *is_noted = NEW_ARRAY(&plan->arena, bool, program->xla.calls.count);

    for (int index = 0; index < plan->steps.count; index++) {
        const struct thunk *step = plan->steps.items[index].thunk;
        int call = call_of(program, step);
        const char *departure = call < 0 ? NULL : departure_of(plan, step);

        if (call < 0 && thunk_has_contraction(step))
            text_printf(&notice,
                        "\n  '%s' is no call of cuBLAS there, so XLA has its own kernel for it",
                        step->source);
        if (departure && !is_noted[call]) {
            text_printf(&notice, "\n  '%s' %s", program->xla.calls.items[call], departure);
            is_noted[call] = true;
        }
    }

    if (notice.length > 0)
        plan->notice = arena_printf(&plan->arena, "not as XLA has it:%s", notice.bytes);
}
