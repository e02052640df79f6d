/* A captured CUDA graph. capture.c records it, graph.c instantiates and launches it, and patch.c
 * moves it to other sizes. Every function here needs the context to be current. */
#pragma once

#include "runtime/cuda/driver/gpu.h"

/* What must be equal in a node for an update of its parameters to be safe. CUDA reports success for
 * an update that changes a kernel's cluster size, but launches the old size. And a different
 * function may differ in attributes that cannot be read. */
struct node_identity {
    uint64_t type;
    CUfunction function;
    uint64_t cluster[3];
};

/* Returns false if the node is of a kind whose parameters cannot be compared. */
bool node_identify(const struct gpu *gpu, CUgraphNode node, struct node_identity *identity);

/* The nodes that one step added to a capture, the last first. */
enum {
    MAX_STEP_NODES = 4
};

struct step_nodes {
    int count; /* -1 if the nodes are too many, or are not a chain */
    CUgraphNode nodes[MAX_STEP_NODES];
};

struct instance {
    CUgraphExec exec;
    CUgraph outer; /* the conditional wrapper that `exec` was made from, or NULL */
};

struct graph {
    struct gpu *gpu;
    CUgraph recorded;
    struct node_identity *nodes;
    size_t node_count;
    bool is_opaque; /* some node cannot be identified, so the graph is never updated */
    bool is_wrapped;
    bool has_conditions; /* so the graph cannot be the child of another */
    struct instance instance;

    /* What the instance runs now. */
    const struct command *commands;
    int command_count;

    /* For each step of each command. NULL if the graph cannot be patched. */
    struct step_nodes *steps;
    size_t step_count;

    /* A patch changes only the instance. dotrt_commands_graph then gives a new capture. */
    bool is_patched;
    CUgraph recaptured;
};

/* Captures the commands in order. The branches of each plan become parallel paths of the graph.
 * `steps` is optional, and gets an entry for each step of each command. */
dotrt_error *capture_commands(struct gpu *gpu, const struct command *commands, int count,
                              struct step_nodes *steps, CUgraph *graph);

/* Adds the commands to a capture that is under way on the stream. */
dotrt_error *join_capture(struct gpu *gpu, const struct command *commands, int count,
                          CUstream stream);

/* Adds a region that has a condition to the capture on `stream`. `enqueue_body` gets another
 * stream, which is captured into the conditional node. */
dotrt_error *capture_conditional(const struct execution *execution, int start, CUstream stream,
                                 stream_work *enqueue_body, void *context);

/* These lend a stream from the device's pool. The second returns `error`, or else its own. */
dotrt_error *take_capture_stream(struct gpu *gpu, CUstream *stream);
dotrt_error *return_capture_stream(struct gpu *gpu, CUstream stream, dotrt_error *error);

/* A copy counts as one step. */
static inline int command_step_count(const struct command *command) {
    return command->execution.prepared ? command->execution.prepared->plan->steps.count : 1;
}

/* Enqueues a command's step on a stream that is being captured, and lists the step's nodes. */
dotrt_error *capture_step(const struct gpu *gpu, const struct command *command, int index,
                          CUstream stream, struct step_nodes *nodes);

/* True if some step depends on a named dimension, and patch_graph understands every step. */
bool commands_suit_patching(const struct command *commands, int count);

bool can_patch_graph(const struct graph *graph, const struct command *commands, int count);
dotrt_error *patch_graph(struct graph *graph, const struct command *commands, bool *is_done);
