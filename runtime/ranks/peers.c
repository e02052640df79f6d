/* Gathers the other ranks' parameters, and builds a reference evaluator for each rank. */
#include "runtime/ranks/peers.h"

#include "ir/rules/collective.h"

/* A program is small if all its instructions, on all ranks, have at most this many elements. */
static const double small_program_elements = 4e6;

struct peer {
    struct reference reference;
    const void **parameters; /* by instruction */
};

static struct scalar read_parameter(const void *user, int value, const int64_t *index) {
    const struct peer *peer = user;
    const dotrt_shape *shape = program_shape(peer->reference.program, value);
    return element_load(shape->type, peer->parameters[value], shape_offset_at(shape, index));
}

static bool is_small(const dotrt_program *program) {
    double elements = 0;
    for (int value = 0; value < program->instructions.count; value++)
        elements += (double)shape_span(program_shape(program, value));
    return elements * grid_ranks(program->grid) <= small_program_elements;
}

static dotrt_error *gather_parameters(struct peer *peers, const struct links *links,
                                      dotrt_device *device, const dotrt_arrays *parameters) {
    const struct reference *first = &peers->reference;
    int ranks = grid_ranks(first->program->grid);

    for (int i = 0; i < parameters->count; i++) {
        int value = first->program->ports[DOTRT_PARAMETERS].items[i].value;
        size_t bytes = dotrt_shape_bytes(&arrays_port(parameters, i)->shape);
        char *all = arena_allocate(first->arena, bytes, (size_t)ranks);

        TRY(communicator_gather(links->communicator, device, parameters->data[i], bytes, all));
        for (int rank = 0; rank < ranks; rank++)
            peers[rank].parameters[value] = all + (size_t)rank * bytes;
    }
    return NULL;
}

dotrt_error *add_peer_references(struct reference *own, const struct links *links,
                                 dotrt_device *device, const dotrt_arrays *parameters) {
    const dotrt_program *program = own->program;
    int ranks = grid_ranks(program->grid), count = program->instructions.count;

    own->rank = links->rank;
    if (!program_has_collectives(program) || (ranks > 1 && !is_small(program)))
        return NULL;

    struct peer *peers = NEW_ARRAY(own->arena, struct peer, ranks);
    struct reference **references = NEW_ARRAY(own->arena, struct reference *, ranks);
    bool *is_parameter = NEW_ARRAY(own->arena, bool, count);

    for (int value = 0; value < count; value++)
        is_parameter[value] = program_at(program, value)->op == OP_PARAMETER;

    for (int rank = 0; rank < ranks; rank++) {
        peers[rank].parameters = NEW_ARRAY(own->arena, const void *, count);
        peers[rank].reference =
            (struct reference){own->arena,     program,      own->options, is_parameter,
                               read_parameter, &peers[rank], rank,         .ranks = references};
        references[rank] = rank == own->rank ? own : &peers[rank].reference;
    }

    own->ranks = references;
    return ranks > 1 ? gather_parameters(peers, links, device, parameters) : NULL;
}
