/* The solver for flash attention on 16-bit operands, in kernels/attention/. Its thunk's members
 * are one or two products that give scores, as Q K^T does, and then one or two products P V. See
 * thunks/fusion/attention.h. */
#include "runtime/cuda/solvers/attention.h"

#include <math.h>

#include "runtime/cuda/codegen/score_source.h"
#include "thunks/fusion/kernels.h"
#include "thunks/pack_operand.h"
#include "thunks/split_kv.h"

enum {
    LARGEST_HEAD = 1024,
    MAX_SPLITS = 128,
    SHORTEST_SPLIT = 256, /* keys */
};

/* A tile is queries by keys. */
static const struct tile_config configs[] = {
    {"128x64_4warps", 1, .tile = {128, 64}, .warps.m = 4},
    {"64x64", 2, .tile = {64, 64}, .warps.m = 4},
    {"128x64", 3, .tile = {128, 64}, .warps.m = 8},
    {"64x32", 4, .tile = {64, 32}, .warps.m = 4},
    {"16x32", 5, .tile = {16, 32}, .warps.m = 1},
    {"128x32", 6, .tile = {128, 32}, .warps.m = 8},
    {"64x16", 7, .tile = {64, 16}, .warps.m = 4},
    {"64x64_wgmma", 8, .tile = {64, 64}, .warps.m = 4, .schedule = ATTENTION_WGMMA},
    {"128x64_wgmma", 9, .tile = {128, 64}, .warps.m = 8, .schedule = ATTENTION_WGMMA},
    {"128x128_wgmma", 10, .tile = {128, 128}, .warps.m = 8, .schedule = ATTENTION_WGMMA},
    {"128x128_tma", 11, .tile = {128, 128}, .occupancy = 1, .schedule = ATTENTION_TMA},
    {"128x64_tma", 12, .tile = {128, 64}, .occupancy = 1, .schedule = ATTENTION_TMA},
    {"192x128_tma", 13, .tile = {192, 128}, .occupancy = 1, .schedule = ATTENTION_TMA},
    {"64x64_tma_paired", 14, .tile = {64, 64}, .occupancy = 2, .schedule = ATTENTION_TMA},
    {"128x80_tma", 15, .tile = {128, 80}, .occupancy = 1, .schedule = ATTENTION_TMA},
    {"192x64_tma", 16, .tile = {192, 64}, .occupancy = 1, .schedule = ATTENTION_TMA},
    {"64x128_tma", 17, .tile = {64, 128}, .occupancy = 1, .schedule = ATTENTION_TMA},
    {"128x48_tma", 18, .tile = {128, 48}, .occupancy = 1, .schedule = ATTENTION_TMA},
};

static const struct attention_kernel *kernel_of(const struct tile_config *config) {
    return config->schedule == ATTENTION_TMA ? &attention_sm90 : &attention_sm80;
}

/* A mask that follows the rows is taken to be causal, with the last query at the last key. */
double attention_visits(const struct attention_problem *problem) {
    const struct gemm_problem *pv = attention_pv(problem);
    struct mnk tile = problem->geometry.tile;
    double hidden =
        problem->masks.follow_rows ? (double)max64(0, min64(pv->m, pv->k) - tile.m) / 2 : 0;
    double tiles = ((double)round_up(pv->k, tile.k) - hidden) / tile.k;

    return problem->splits > 1 ? ceil(tiles / problem->splits) : tiles;
}

/* Weights in two bf16 parts are more accurate than in TF32, and need no f32 values. */
static bool can_split_weights(const struct gemm_problem *pv) {
    return pv->element == DOTRT_F32 && pv->operands[ACCESS_LHS].type == DOTRT_F32 &&
           pv->operands[ACCESS_RHS].type == DOTRT_BF16;
}

/* Returns false if no config can run the attention. */
static bool analyze(const dotrt_plan *plan, const struct thunk *attention, const int *alignments,
                    struct attention_problem *problem) {
    int scorers = attention_scorer_count(attention);
    *problem = (struct attention_problem){attention, &plan->target, .scorer_count = scorers,
                                          .member_count = attention->members.count,
                                          .splits = (int)max64(1, attention->softmax.splits)};
    const struct gemm_problem *pv = attention_pv(problem);

    for (int i = 0; i < problem->member_count; i++) {
        struct gemm_problem *member = &problem->members[i];

        *member = analyze_product(plan, attention->members.items[i], alignments);
        bool splits = i >= scorers && can_split_weights(member);
        if (splits)
            member->element = DOTRT_BF16;

        if (!member->has_mma || type_bits(member->element) != 16 ||
            (i < scorers ? member->k : member->n) > LARGEST_HEAD)
            return false;
        if (i >= scorers && (member->element != pv->element || member->n != pv->n ||
                             (!splits && member->operands[ACCESS_LHS].type != pv->element)))
            return false;
    }

    find_masks(attention, &problem->masks);
    return gpu_has(&plan->target, GPU_MMA) && pv->k <= INT32_MAX;
}

static bool lay_out(struct attention_problem *problem, const struct tile_config *config) {
    problem->geometry = (struct geometry){config};
    return kernel_of(config)->lay_out(problem) &&
           geometry_occupancy(&problem->geometry, problem->target) > 0;
}

/* ---- The offer ------------------------------------------------------------------------------- */

struct proposal {
    const struct tile_config *config;
    int splits;
    double seconds, merge_seconds;
    double waves; /* of blocks; below 1 if SMs are idle */
};

static struct proposal propose(struct attention_problem problem, const struct tile_config *config,
                               int splits) {
    struct gemm_problem *pv = &problem.members[problem.scorer_count];
    const struct target *target = problem.target;

    problem.splits = splits;
    for (int i = 0; i < problem.member_count; i++)
        problem.members[i].batch *= splits;
    if (!lay_out(&problem, config))
        return (struct proposal){.seconds = INFINITY};

    double partial_bytes = (double)pv->batch * (double)pv->m * (double)pv->n * sizeof(float);
    return (struct proposal){
        config,
        splits,
        kernel_of(config)->estimate(&problem),
        splits > 1 ? target_move_seconds(target, 2 * partial_bytes,
                                         gpu_costs(target)->split_k_dram_efficiency)
                   : 0,
        problem.geometry.blocks / geometry_occupancy(&problem.geometry, target) /
            target->multiprocessors,
    };
}

static void keep_better(struct proposal *best, struct proposal other) {
    if (other.seconds + other.merge_seconds < best->seconds + best->merge_seconds)
        *best = other;
}

/* Split-KV is tried with the most parts that fit in half a wave, in one, and in a few. */
static struct proposal propose_best(const struct attention_problem *problem,
                                    const struct tile_config *config) {
    static const double waves[] = {0.5, 1, 2, 3, 4};
    struct proposal whole = propose(*problem, config, 1), best = whole;
    int64_t most = min64(MAX_SPLITS, attention_pv(problem)->k / SHORTEST_SPLIT);

    if (!whole.config || problem->target->avoids_copies || !attention_can_split(problem->thunk))
        return best;

    for (int i = 0; i < COUNT_OF(waves); i++) {
        int splits = (int)min64(most, (int64_t)(waves[i] / whole.waves + 1e-6));
        if (splits > 1)
            keep_better(&best, propose(*problem, config, splits));
    }
    return best;
}

static struct proposal propose_any(const struct offer *offer,
                                   const struct attention_problem *problem) {
    struct proposal best = {.seconds = INFINITY};

    for (int i = 0; i < COUNT_OF(configs); i++) {
        if (!offer->config || offer->config == &configs[i])
            keep_better(&best, propose_best(problem, &configs[i]));
    }
    return best;
}

/* TMA cannot run a prologue, such as a rotary embedding, and the other kernel repeats it for each
 * tile of queries. Returns the attention on packed copies of such keys and values, or NULL. Queries
 * from several arrays are then packed too, since the few warps that load them would fall behind. */
static struct thunk *pack_prologues(struct offer *offer, const struct attention_problem *problem) {
    struct thunk *members[MAX_ATTENTION_MEMBERS];

    for (int i = 0; i < problem->member_count; i++) {
        const struct gemm_problem *own = &problem->members[i];
        bool is_scorer = i < problem->scorer_count;
        struct thunk *member = members[i] = thunk_clone(offer->arena, own->product);
        if (operand_is_plain(&own->operands[ACCESS_RHS], own->element))
            continue;

        if (!product_pack_operand(offer, member, ACCESS_RHS, own->element,
                                  is_scorer ? ROLE_K : ROLE_N))
            return NULL;
        if (is_scorer && own->operands[ACCESS_LHS].loads > 1)
            product_pack_operand(offer, member, ACCESS_LHS, own->element, ROLE_K);
    }
    return offer->steps.count > 0 ? attention_with_members(offer->arena, problem->thunk, members)
                                  : NULL;
}

/* Returns the attention to run, and improves the proposal if that is one with packed operands. */
static const struct thunk *try_packing(struct offer *offer, const struct attention_problem *given,
                                       struct proposal *best) {
    struct offer packing = *offer;
    const struct thunk *packed = pack_prologues(&packing, given);
    struct attention_problem problem;
    if (!packed || !analyze(offer->plan, packed, NULL, &problem))
        return given->thunk;

    struct proposal other = propose_any(offer, &problem);
    double seconds = other.seconds + other.merge_seconds;
    FOR_EACH_VALUE(const struct thunk *, copy, packing.steps) {
        seconds += target_move_seconds(given->target, thunk_bytes(copy),
                                       gpu_costs(given->target)->map_dram_efficiency);
    }

    if (seconds >= best->seconds + best->merge_seconds)
        return given->thunk;

    *offer = packing;
    *best = other;
    return packed;
}

static bool offer(const struct solver *solver, const struct thunk *given, struct offer *offer) {
    struct attention_problem problem;
    struct thunk *steps[2] = {NULL};
    if (!analyze(offer->plan, given, NULL, &problem))
        return false;

    struct proposal best = propose_any(offer, &problem);
    const struct thunk *thunk = try_packing(offer, &problem, &best);

    if (!best.config || (best.splits > 1 &&
                         !attention_split_kv(offer->plan, offer->arena, thunk, best.splits, steps)))
        return false;

    offer_own_step(offer, solver, steps[0] ? steps[0] : thunk, best.seconds)->config = best.config;
    if (steps[1])
        offer_helper_step(offer, steps[1], "merges the parts of split-KV");
    return true;
}

/* ---- Source ---------------------------------------------------------------------------------- */

static void print_member(struct kernel *member, const void *context) {
    const struct attention_problem *problem = context;
    const struct attention_kernel *chosen = kernel_of(problem->geometry.config);
    int index = 0;

    while (problem->members[index].product != member->step)
        index++;

    const struct gemm_problem *own = &problem->members[index];
    set_launch(member, attention_pv(problem), &problem->geometry);
    print_sizes(member, own);
    text_printf(&member->body, "static constexpr int head = %d;\n", attention_head(problem, index));
    print_operand(member, own, ACCESS_RHS, false);

    if (index >= problem->scorer_count) {
        text_printf(&member->body, "static constexpr int weight_parts = %d;\n",
                    attention_parts(problem, index));
        print_result(member, own);
    } else {
        print_operand(member, own, ACCESS_LHS, false);
        print_scorer(member, problem->masks.of_node[index],
                     index + 1 == problem->scorer_count && !problem->thunk->softmax.exists);
    }

    if (chosen->print_member)
        chosen->print_member(member, problem, index);
}

static void print_float(struct text *text, const char *name, double value) {
    text_printf(text, "static float %s() { return ", name);
    print_constant(text, DOTRT_F32, (struct scalar){.real = value});
    text_add(text, "; }\n");
}

/* Leaves the struct open. */
static void print_form(struct text *text, const struct attention_problem *problem) {
    const struct softmax *softmax = &problem->thunk->softmax;
    const struct geometry *geometry = &problem->geometry;

    text_printf(
        text,
        "struct form {\nstatic constexpr int rows = %d, keys = %d, threads = %d, splits = %d;\n"
        "static constexpr bool has_earlier = %d, has_mask = %d, masks_finitely = %d;\n"
        "static constexpr bool has_softmax = %d, divides = %d, has_second_pv = %d;\n"
        "static constexpr int weight_scale = %d;\nusing sum_type = %s;\n",
        geometry->tile.m, geometry->tile.k, geometry->threads, problem->splits,
        problem->scorer_count > 1, problem->masks.exist, problem->masks.masked_score > -INFINITY,
        softmax->exists, softmax->divides, attention_outputs(problem) > 1,
        1 << softmax->weight_exponent, type_name(softmax->exists ? softmax->sum_type : DOTRT_F32));

    print_float(text, "least_maximum", softmax->least_maximum);
    print_float(text, "least_sum", softmax->least_sum);
    print_float(text, "masked_score", problem->masks.masked_score);
}

static bool lay_out_fastest(struct attention_problem given, struct attention_problem *problem) {
    double fastest = INFINITY;

    for (int i = 0; i < COUNT_OF(configs); i++) {
        struct attention_problem other = given;
        double seconds =
            lay_out(&other, &configs[i]) ? kernel_of(&configs[i])->estimate(&other) : INFINITY;

        if (seconds < fastest) {
            fastest = seconds;
            *problem = other;
        }
    }
    return fastest < INFINITY;
}

/* Buffers that are too poorly aligned for TMA go to the cp.async kernel, which needs more
 * registers. */
static void lay_out_for_buffers(struct kernel *kernel, struct attention_problem *problem) {
    struct attention_problem given = *problem;
    if (lay_out(problem, kernel->step->config))
        return;

    if (!lay_out_fastest(given, problem)) {
        given.may_spill = true;
        lay_out_fastest(given, problem);
    }
    kernel->fallback =
        arena_printf(kernel->body.arena, "attention:%s", problem->geometry.config->name);
}

/* A scorer or a P V that the attention lacks repeats the one that it has. */
static void print_members(struct text *text, const struct attention_problem *problem,
                          const struct members *members) {
    const struct member *all = members->items;
    const struct member four[] = {all[0], all[problem->scorer_count - 1],
                                  all[problem->scorer_count], all[problem->member_count - 1]};

    text_add(text, "attention_members<form");
    for (int i = 0; i < COUNT_OF(four); i++)
        text_printf(text, ", member_%d", four[i].class);
    text_add(text, "> all{");
    for (int i = 0; i < COUNT_OF(four); i++)
        text_printf(text, "members.of_%d[%d], ", four[i].class, four[i].place);
    text_add(text, "};\n");
}

static void write_kernel(struct kernel *kernel) {
    const struct conditions *conditions = kernel->conditions;
    struct attention_problem problem;

    analyze(conditions->plan, kernel->step, conditions->alignments, &problem);
    lay_out_for_buffers(kernel, &problem);
    struct members members = write_members(kernel, print_member, &problem, false);

    kernel->launch.blocks = geometry_grid(&problem.geometry, attention_pv(&problem));
    print_members(&kernel->body, &problem, &members);

    print_form(&kernel->declarations, &problem);
    kernel_of(problem.geometry.config)->print_block(kernel, &problem);
    text_add(&kernel->declarations, "};\n");
    finish_members(kernel, &members, "");
}

const struct cuda_solver attention_solver = {
    {"attention", THUNK_ATTENTION, configs, COUNT_OF(configs), .offer = offer},
    .write_kernel = write_kernel,
};
