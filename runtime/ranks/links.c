/* Sets up the subcommunicators for an executable's collectives, and runs a collective. */
#include "runtime/ranks/communicator.h"

#include "ir/rules/collective.h"
#include "thunks/select/collective_cost.h"

static int ranks_of(const dotrt_plan *plan) {
    return grid_ranks(plan->program->grid);
}

static dotrt_error *verify_count(const dotrt_plan *plan, const dotrt_communicator *communicator) {
    int count = dotrt_communicator_rank(communicator).count;
    if (count != ranks_of(plan))
        return INVALID("the program is for %d rank%s, but %d %s running", ranks_of(plan),
                       ranks_of(plan) == 1 ? "" : "s", count, count == 1 ? "is" : "are");
    return NULL;
}

static dotrt_error *upload_ids(struct links *links, const dotrt_plan *plan, dotrt_device *device) {
    int partitions = grid_partitions(plan->program->grid);
    uint32_t ids[] = {(uint32_t)(links->rank % partitions), (uint32_t)(links->rank / partitions)};
    void *memory;
    if (!program_has_collectives(plan->program) || device->is_offline)
        return NULL;

    TRY(dotrt_device_allocate(device, sizeof ids, &memory));
    links->ids = memory;
    return dotrt_device_write(device, memory, ids, sizeof ids);
}

/* The plan is at the bounds of any named dimensions, so no other size needs further groups. */
static dotrt_error *split_for_groups(struct links *links, const dotrt_plan *plan,
                                     dotrt_device *device) {
    struct network *network = NULL;
    TRY(communicator_network(links->communicator, device, &network));
    links->network = network;

    for (int index = 0; index < plan->steps.count; index++) {
        const struct thunk *step = plan->steps.items[index].thunk;
        if (thunk_communicates(step))
            TRY_IN(network_split(network, device, step->call.collective), "instruction '%s'",
                   step->source);
    }
    return NULL;
}

dotrt_error *links_open(struct links *links, const dotrt_plan *plan, dotrt_device *device,
                        const dotrt_executable_options *options, dotrt_error *outcome) {
    if (!options->communicator)
        return outcome ? outcome : upload_ids(links, plan, device);

    links->communicator = options->communicator;
    links->rank = dotrt_communicator_rank(links->communicator).number;
    references_add(&links->communicator->references);

    outcome = error_first(verify_count(plan, links->communicator), outcome);
    if (!outcome)
        outcome = upload_ids(links, plan, device);

    TRY(agree_on_plan(plan, device, options, outcome));
    return plan_communicates(plan) ? split_for_groups(links, plan, device) : NULL;
}

dotrt_error *links_verify(const struct links *links, const dotrt_plan *plan) {
    if (!links->communicator && ranks_of(plan) > 1 && links->ids)
        return INVALID("'%s' is for %d ranks, but its executable has no communicator",
                       plan->program->name, ranks_of(plan));
    return NULL;
}

dotrt_error *links_verify_alone(const dotrt_plan *plan, const char *activity) {
    if (ranks_of(plan) > 1 && program_has_collectives(plan->program))
        return UNSUPPORTED("'%s' has collectives between %d ranks, so it cannot be %s; take one of "
                           "its dots by itself",
                           plan->program->name, ranks_of(plan), activity);
    return NULL;
}

void links_release(struct links *links, dotrt_device *device) {
    dotrt_device_free(device, links->ids);
    dotrt_communicator_release(links->communicator);
}

/* ---- Running --------------------------------------------------------------------------------- */

/* Only a reduction interprets the bits, so other collectives move unsigned integers. A complex sum
 * is done as two real sums. */
static dotrt_type exchanged_type(enum op op, dotrt_type type) {
    static const dotrt_type by_bytes[] = {
        [1] = DOTRT_U8, [2] = DOTRT_U16, [4] = DOTRT_U32, [8] = DOTRT_U64};

    if (type_kind(type) == KIND_COMPLEX)
        type = type_of_parts(type);
    return op_takes(op, ATTRIBUTE_REDUCER) ? type : by_bytes[type_bytes(type)];
}

static struct exchange describe(const struct execution *execution, const struct thunk *step) {
    const struct collective *collective = step->call.collective;
    dotrt_shape operand = sym_shape_at(step->call.shapes, execution->addresses->sizes);
    dotrt_type type = exchanged_type(collective->op, operand.type);

    struct exchange exchange = {
        .op = collective->op,
        .reducer = collective->reducer,
        .type = type,
        .from = access_address(execution->addresses, thunk_access(step, 0)),
        .to = access_address(execution->addresses, thunk_access(step, 1)),
        .count = (int64_t)dotrt_shape_bytes(&operand) / type_bytes(type),
        .members = collective->members,
    };

    if (exchange.op == OP_REDUCE_SCATTER || exchange.op == OP_ALL_TO_ALL)
        exchange.count /= collective->members;

    if (exchange.op == OP_COLLECTIVE_PERMUTE) {
        struct partners partners = find_partners(collective->groups, execution->links->rank);
        exchange.source = partners.source;
        exchange.target = partners.target;
    }
    return exchange;
}

dotrt_error *run_collective(const struct execution *execution, const struct thunk *step,
                            void *stream, struct copy *left) {
    const struct links *links = execution->links;
    const struct collective *collective = step->call.collective;
    *left = (struct copy){0};

    if (!op_communicates(collective->op)) {
        *left = (struct copy){access_address(execution->addresses, thunk_access(step, 0)),
                              &links->ids[collective->op == OP_REPLICA_ID], sizeof *links->ids};
        return NULL;
    }

    struct exchange exchange = describe(execution, step);

    /* With a single rank, the collective is a copy. */
    if (!links->network && ranks_of(execution->prepared->plan) == 1) {
        if (exchange.source >= 0)
            *left = (struct copy){exchange.to, exchange.from,
                                  (size_t)exchange.count * type_bytes(exchange.type)};
        return NULL;
    }

    void *comm = links->network ? network_comm(links->network, collective) : NULL;
    if (!comm)
        return UNSUPPORTED("its array is empty at the bounds of the sizes, so it has no group");
    return links->network->calls->exchange(links->network, comm, &exchange, stream);
}
