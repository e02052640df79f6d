/* Chooses the format of a set of output files, and writes them. */
#include <limits.h>
#include <signal.h>
#include <string.h>
#include <time.h>

#include "ir/data/npy.h"
#include "ir/data/outputs.h"
#include "ir/data/safetensors.h"

struct writing {
    const dotrt_arrays *arrays;
    struct arena scratch;
    struct output *outputs;
    int count;
    bool safetensors;
};

static bool has_suffix(const char *path, const char *suffix) {
    size_t length = strlen(path);
    return length >= strlen(suffix) && strcmp(path + length - strlen(suffix), suffix) == 0;
}

/* A pipe or a device needs no suffix: it gets .npy, unless it alone must take several arrays. */
static dotrt_error *choose_format(struct writing *writing, const struct output *output) {
    if (has_suffix(output->path, ".npy"))
        return NULL;

    if (has_suffix(output->path, ".safetensors"))
        writing->safetensors = true;
    else if (output->direct)
        writing->safetensors = writing->count == 1 && writing->arrays->count != 1;
    else
        return INVALID("the name must end in .npy or .safetensors");

    if (writing->safetensors && writing->count > 1)
        return INVALID("a .safetensors file takes every %s, but it is one of %d files",
                       arrays_noun(writing->arrays), writing->count);
    return writing->safetensors ? safetensors_verify_types(writing->arrays) : NULL;
}

static dotrt_error *plan_output(struct writing *writing, const char *path, int index,
                                struct table *targets) {
    struct output *output = &writing->outputs[index];
    TRY(output_locate(&writing->scratch, path, output));
    TRY(choose_format(writing, output));
    if (output->direct)
        return NULL;

    int earlier = table_find(targets, output->target);
    if (earlier >= 0)
        return INVALID("outputs %d and %d are the same file", earlier, index);

    table_set(&writing->scratch, targets, output->target, index);
    return NULL;
}

static dotrt_error *verify_list(const char *const *paths, size_t path_count) {
    if (path_count > INT_MAX)
        return INVALID("%zu files are more than any program has arrays", path_count);

    for (size_t i = 0; i < path_count; i++) {
        if (!paths || !paths[i])
            return INVALID("path %zu is NULL", i);
    }
    return NULL;
}

static dotrt_error *plan_outputs(struct writing *writing, const char *const *paths,
                                 size_t path_count) {
    const dotrt_arrays *arrays = writing->arrays;
    struct table targets = {0};
    int count = (int)path_count;
    TRY(verify_list(paths, path_count));

    writing->outputs = NEW_ARRAY(&writing->scratch, struct output, count);
    writing->count = count;
    for (int i = 0; i < count; i++)
        TRY_IN(plan_output(writing, paths[i], i, &targets), "%s", paths[i]);

    if (!writing->safetensors && count != arrays->count)
        return INVALID("the program has %d %s%s, but there %s %d .npy file%s: give one for each, "
                       "or one .safetensors file for all",
                       arrays->count, arrays_noun(arrays), arrays->count == 1 ? "" : "s",
                       count == 1 ? "is" : "are", count, count == 1 ? "" : "s");
    return NULL;
}

static dotrt_error *write_output(struct writing *writing, int index) {
    const dotrt_arrays *arrays = writing->arrays;
    struct output *output = &writing->outputs[index];
    TRY(output_open(&writing->scratch, output));

    if (writing->safetensors)
        TRY(safetensors_write(&writing->scratch, output->file, arrays));
    else
        TRY(npy_write(&writing->scratch, output->file, &arrays_port(arrays, index)->shape,
                      arrays->data[index]));
    return output_close(output);
}

static dotrt_error *write_outputs(struct writing *writing, bool direct) {
    for (int i = 0; i < writing->count; i++) {
        if (writing->outputs[i].direct == direct)
            TRY_IN(write_output(writing, i), "%s", writing->outputs[i].path);
    }
    return NULL;
}

static dotrt_error *write_all(struct writing *writing, const char *const *paths, size_t count) {
    ARENA_GUARD(&writing->scratch);
    TRY(plan_outputs(writing, paths, count));

    /* What a pipe has received cannot be taken back, so the pipes come last. */
    TRY(write_outputs(writing, false));
    TRY(write_outputs(writing, true));
    return outputs_publish(&writing->scratch, writing->outputs, writing->count);
}

/* A pipe whose reader has gone raises SIGPIPE, which would end the process. Held back and then
 * discarded, it leaves an ordinary error. */
struct pipe_signal {
    sigset_t set, earlier_mask;
    bool held;
};

static void hold_pipe_signal(struct pipe_signal *pipe) {
    sigemptyset(&pipe->set);
    sigaddset(&pipe->set, SIGPIPE);
    pipe->held = pthread_sigmask(SIG_BLOCK, &pipe->set, &pipe->earlier_mask) == 0 &&
                 !sigismember(&pipe->earlier_mask, SIGPIPE);
}

static void discard_pipe_signal(const struct pipe_signal *pipe) {
    if (!pipe->held)
        return;

    (void)sigtimedwait(&pipe->set, NULL, &(struct timespec){0}); /* fails if there was none */
    (void)pthread_sigmask(SIG_UNBLOCK, &pipe->set, NULL);
}

dotrt_error *dotrt_arrays_write(const dotrt_arrays *arrays, const char *const *paths,
                                size_t path_count) {
    REQUIRE(arrays);

    struct pipe_signal pipe;
    hold_pipe_signal(&pipe);

    struct writing writing = {.arrays = arrays};
    dotrt_error *error = write_all(&writing, paths, path_count);
    for (int i = 0; i < writing.count; i++)
        output_clean_up(&writing.outputs[i]);

    discard_pipe_signal(&pipe);
    arena_release(&writing.scratch);
    return error;
}

static dotrt_error *plan_guarded(struct writing *writing, const char *const *paths, size_t count) {
    ARENA_GUARD(&writing->scratch);
    return plan_outputs(writing, paths, count);
}

dotrt_error *dotrt_arrays_verify_paths(const dotrt_arrays *arrays, const char *const *paths,
                                       size_t path_count) {
    REQUIRE(arrays);

    struct writing writing = {.arrays = arrays};
    dotrt_error *error = plan_guarded(&writing, paths, path_count);
    arena_release(&writing.scratch);
    return error;
}
