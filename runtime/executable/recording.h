/* A list of bindings, checked and made ready to replay. */
#pragma once

#include "runtime/executable/executable.h"

/* All that a recording depends on, as numbers. Start with `{0}`, and free the words. */
struct key {
    uint64_t *words;
    size_t count, capacity;
};

dotrt_error *key_write(struct key *key, const dotrt_binding *bindings, size_t count);
bool key_equal(const struct key *a, const struct key *b);

/* For the bindings that bring none. One that is outgrown stays, since recordings may use it. */
struct workspaces {
    struct workspace *largest;
};

dotrt_error *workspaces_grow(struct workspaces *workspaces, dotrt_device *device, size_t bytes);
dotrt_buffer workspaces_largest(const struct workspaces *workspaces);
void workspaces_release(struct workspaces *workspaces, dotrt_device *device);

struct recording {
    dotrt_device *device;
    const dotrt_commands *owner;
    struct key key;
    bool came_back; /* it has been asked for again, after another one */

    struct bound *bounds; /* for each binding; empty for a copy */
    size_t binding_count;
    struct command *commands;
    int command_count;
    struct graph *graph; /* if the back end has them */
};

dotrt_error *recording_create(const dotrt_commands *owner, dotrt_device *device,
                              struct workspaces *workspaces, const struct key *key,
                              const dotrt_binding *bindings, size_t count,
                              struct recording **recording);

/* A graph must have its instance. */
dotrt_error *recording_launch(const struct recording *recording, void *stream);

void recording_release(struct recording *recording);
