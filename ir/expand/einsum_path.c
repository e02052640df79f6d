/* Chooses the contraction path of a network. A small network is searched exactly. For a larger one,
 * randomised greedy searches propose contraction trees, and the best trees are improved by subtree
 * reconfiguration: an exact search reorders a few neighbouring contractions at a time. Gray and
 * Kourtis (2021) describe both methods. The random numbers have a fixed seed, so an equation always
 * gets the same path. */
#include "ir/expand/einsum_network.h"

#include <math.h>

enum {
    WORDS = MAX_NETWORK_LABELS / 64,
    ROUNDS = 5, /* each round improves the best of its greedy trees */
    GREEDY_TRIALS = 8,
    SUBTREE_LEAVES = 8,
    MAX_SWEEPS = 8,
};

/* A contraction with a smaller share of the tree's cost is not worth a search. */
static const double negligible_share = 1e-3;

struct label_bits {
    uint64_t words[WORDS];
};

/* An operand, or the product of two nodes. */
struct tree_node {
    struct label_bits open; /* the labels that the output or another operand needs */
    double volume;
    double cost; /* of this one contraction */
    int factors[2];
};

struct candidate {
    int factors[2];
    double score;
};

/* A tree is an array of nodes that starts with the operands and ends with the root. */
struct finder {
    struct arena *arena;
    int count, node_count, words;
    struct label_bits output;
    double sizes[MAX_NETWORK_LABELS];
    uint64_t seed;
    LIST(struct candidate) candidates;
};

static struct label_bits bits_of(const struct subscripts *axes) {
    struct label_bits bits = {{0}};
    for (int axis = 0; axis < axes->count; axis++)
        bits.words[axes->items[axis] / 64] |= UINT64_C(1) << axes->items[axis] % 64;
    return bits;
}

static double word_volume(const struct finder *finder, int word, uint64_t bits) {
    double volume = 1;
    for (; bits; bits &= bits - 1)
        volume *= finder->sizes[64 * word + __builtin_ctzll(bits)];
    return volume;
}

/* Returns the product of two nodes. A label that both have is summed unless it is `needed`. */
static struct tree_node multiply(const struct finder *finder, const struct tree_node *tree,
                                 int first, int second, const struct label_bits *needed) {
    struct tree_node product = {.volume = 1, .cost = 1, .factors = {first, second}};

    for (int word = 0; word < finder->words; word++) {
        uint64_t a = tree[first].open.words[word], b = tree[second].open.words[word];
        uint64_t summed = a & b & ~needed->words[word];

        product.open.words[word] = (a | b) & ~summed;
        product.volume *= word_volume(finder, word, product.open.words[word]);
        product.cost *= word_volume(finder, word, summed);
    }
    product.cost *= product.volume;
    return product;
}

static double tree_cost(const struct finder *finder, const struct tree_node *tree) {
    double cost = 0;
    for (int node = finder->count; node < finder->node_count; node++)
        cost += tree[node].cost;
    return cost;
}

static double random_fraction(struct finder *finder) {
    return (double)(random_bits(&finder->seed) >> 11) * 0x1p-53;
}

/* ---- Greedy search ---- */

struct greedy {
    struct tree_node *tree;
    int live[MAX_NETWORK_OPERANDS], live_count;
    struct label_bits needed; /* the labels that the output or at least three live nodes have */

    /* A pair's score is the volume of its product, less `credit` times the volumes of the pair. The
     * score is then scaled by a random factor of up to 1 + `noise`. */
    double credit, noise;

    /* One product absorbs its neighbours in turn, which suits long lattices. */
    bool sweeps;
};

static void find_needed(const struct finder *finder, struct greedy *greedy) {
    for (int word = 0; word < finder->words; word++) {
        uint64_t once = 0, twice = 0, thrice = 0;
        for (int i = 0; i < greedy->live_count; i++) {
            uint64_t bits = greedy->tree[greedy->live[i]].open.words[word];
            thrice |= twice & bits;
            twice |= once & bits;
            once |= bits;
        }
        greedy->needed.words[word] = thrice | finder->output.words[word];
    }
}

/* Scores the live node at `position` with each earlier one that shares a label to be summed. */
static void add_candidates(struct finder *finder, const struct greedy *greedy, int position) {
    const struct tree_node *tree = greedy->tree;
    int second = greedy->live[position];

    for (int i = 0; i < position; i++) {
        int first = greedy->live[i];
        uint64_t shared = 0;
        for (int word = 0; word < finder->words; word++)
            shared |= tree[first].open.words[word] & tree[second].open.words[word] &
                      ~finder->output.words[word];
        if (!shared)
            continue;

        double score = multiply(finder, tree, first, second, &greedy->needed).volume -
                       greedy->credit * (tree[first].volume + tree[second].volume);
        score *= 1 + greedy->noise * random_fraction(finder);
        APPEND(finder->arena, &finder->candidates, (struct candidate){{first, second}, score});
    }
}

/* Returns the pair with the lowest score. If no pair shares a label, returns the two smallest
 * nodes, for an outer product. */
static struct candidate best_candidate(const struct finder *finder, const struct greedy *greedy) {
    if (finder->candidates.count > 0) {
        const struct candidate *best = finder->candidates.items;
        FOR_EACH(const struct candidate *, candidate, finder->candidates) {
            best = candidate->score < best->score ? candidate : best;
        }
        return *best;
    }

    struct candidate smallest = {{greedy->live[0], greedy->live[1]}};
    for (int i = 2; i < greedy->live_count; i++) {
        int *pair = smallest.factors;
        int *larger = &pair[greedy->tree[pair[1]].volume > greedy->tree[pair[0]].volume];
        if (greedy->tree[greedy->live[i]].volume < greedy->tree[*larger].volume)
            *larger = greedy->live[i];
    }
    return smallest;
}

static bool is_factor(const struct tree_node *product, int node) {
    return node == product->factors[0] || node == product->factors[1];
}

static void replace_factors(struct finder *finder, struct greedy *greedy, int node) {
    const struct tree_node *product = &greedy->tree[node];
    int kept = 0;

    FOR_EACH_VALUE(struct candidate, candidate, finder->candidates) {
        if (!greedy->sweeps && !is_factor(product, candidate.factors[0]) &&
            !is_factor(product, candidate.factors[1]))
            finder->candidates.items[kept++] = candidate;
    }
    finder->candidates.count = kept;

    kept = 0;
    for (int i = 0; i < greedy->live_count; i++) {
        if (!is_factor(product, greedy->live[i]))
            greedy->live[kept++] = greedy->live[i];
    }
    greedy->live[kept] = node;
    greedy->live_count = kept + 1;
}

static void contract_greedily(struct finder *finder, struct greedy *greedy) {
    struct tree_node *tree = greedy->tree;
    for (greedy->live_count = 0; greedy->live_count < finder->count; greedy->live_count++)
        greedy->live[greedy->live_count] = greedy->live_count;

    find_needed(finder, greedy);
    for (int i = 0; i < finder->count; i++)
        add_candidates(finder, greedy, i);

    for (int node = finder->count; node < finder->node_count; node++) {
        struct candidate best = best_candidate(finder, greedy);
        tree[node] = multiply(finder, tree, best.factors[0], best.factors[1], &greedy->needed);

        replace_factors(finder, greedy, node);
        find_needed(finder, greedy);
        add_candidates(finder, greedy, greedy->live_count - 1);
    }
}

/* ---- Exact search ---- */

/* Some nodes whose product has the labels `open`, as an equation for the exact searches. */
struct subproblem {
    int leaves[MAX_SEARCHED_OPERANDS], count;
    struct label_bits open;
    struct equation equation;
    label_set operands[MAX_SEARCHED_OPERANDS];
};

/* Labels that appear in the same leaves act as one label. Returns false if even so the equation
 * would have too many labels. */
static bool write_equation(const struct finder *finder, const struct tree_node *tree,
                           struct subproblem *problem) {
    struct equation *equation = &problem->equation;
    uint32_t patterns[MAX_LABELS];
    int pattern_count = 0;

    for (int word = 0; word < finder->words; word++) {
        uint64_t bits = 0;
        for (int i = 0; i < problem->count; i++)
            bits |= tree[problem->leaves[i]].open.words[word];

        for (; bits; bits &= bits - 1) {
            int bit = __builtin_ctzll(bits), label = 0;
            uint32_t pattern = (uint32_t)(problem->open.words[word] >> bit & 1) << problem->count;
            for (int i = 0; i < problem->count; i++)
                pattern |= (uint32_t)(tree[problem->leaves[i]].open.words[word] >> bit & 1) << i;

            while (label < pattern_count && patterns[label] != pattern)
                label++;
            if (label == MAX_LABELS)
                return false;
            if (label == pattern_count) {
                patterns[pattern_count++] = pattern;
                equation->sizes[label] = sym(1);
            }

            double size = (double)equation->sizes[label].value * finder->sizes[64 * word + bit];
            equation->sizes[label] = sym((int64_t)fmin(size, 0x1p62));
        }
    }

    for (int label = 0; label < pattern_count; label++) {
        for (int i = 0; i < problem->count; i++)
            problem->operands[i] |= (label_set)(patterns[label] >> i & 1) << label;
        if (patterns[label] >> problem->count)
            equation->output.items[equation->output.count++] = (unsigned char)label;
    }
    return true;
}

/* Overwrites the nodes in `products` with the path's steps. products[0] gets the last step. */
static void graft(const struct finder *finder, struct tree_node *tree, struct subproblem *problem,
                  const struct pair *pairs, const int *products) {
    int *leaves = problem->leaves;

    for (int step = 0; step < problem->count - 1; step++) {
        int first = leaves[pairs[step].kept], second = leaves[pairs[step].absorbed];
        leaves[pairs[step].kept] = leaves[pairs[step].absorbed] = -1;

        struct label_bits needed = problem->open;
        for (int i = 0; i < problem->count; i++) {
            for (int word = 0; leaves[i] >= 0 && word < finder->words; word++)
                needed.words[word] |= tree[leaves[i]].open.words[word];
        }

        int node = leaves[pairs[step].kept] = products[problem->count - 2 - step];
        tree[node] = multiply(finder, tree, first, second, &needed);
    }
}

/* Finds the cheapest order for a subtree below `root`. The subtree grows at random, but mostly
 * towards the costly contractions. */
static void reconfigure(struct finder *finder, struct tree_node *tree, int root) {
    struct subproblem problem = {{root}, 1, tree[root].open};
    int products[SUBTREE_LEAVES];
    double cost = 0;

    while (problem.count < SUBTREE_LEAVES) {
        int *chosen = NULL;
        double highest = -1;
        for (int *leaf = problem.leaves; leaf < problem.leaves + problem.count; leaf++) {
            double weight = sqrt(sqrt(tree[*leaf].cost)) * random_fraction(finder);
            if (*leaf >= finder->count && weight > highest) {
                chosen = leaf;
                highest = weight;
            }
        }
        if (!chosen)
            break;

        const struct tree_node *product = &tree[*chosen];
        products[problem.count - 1] = *chosen;
        cost += product->cost;
        *chosen = product->factors[0];
        problem.leaves[problem.count++] = product->factors[1];
    }

    struct pair pairs[SUBTREE_LEAVES];
    if (problem.count > 2 && write_equation(finder, tree, &problem) &&
        einsum_choose_order(&problem.equation, problem.operands, problem.count, pairs) <= cost)
        graft(finder, tree, &problem, pairs, products);
}

/* Returns the tree's new cost. */
static double improve(struct finder *finder, struct tree_node *tree) {
    double cost = tree_cost(finder, tree), before = INFINITY;

    for (int sweep = 0; sweep < MAX_SWEEPS && cost < before * (1 - negligible_share); sweep++) {
        for (int node = finder->count; node < finder->node_count; node++) {
            if (tree[node].cost > cost * negligible_share)
                reconfigure(finder, tree, node);
        }
        before = cost;
        cost = tree_cost(finder, tree);
    }
    return cost;
}

/* ---- The path ---- */

/* Writes the contractions below a node, and returns the operand index that holds the product. */
static int write_pairs(const struct finder *finder, const struct tree_node *tree, int node,
                       struct pair **next) {
    if (node < finder->count)
        return node;

    int first = write_pairs(finder, tree, tree[node].factors[0], next);
    int second = write_pairs(finder, tree, tree[node].factors[1], next);
    struct pair pair = first < second ? (struct pair){first, second} : (struct pair){second, first};
    *(*next)++ = pair;
    return pair.kept;
}

/* Returns the path's cost. The first trial is the plain greedy search, and the last round sweeps.
 */
static double search_heuristically(struct finder *finder, struct tree_node *trial,
                                   struct pair *pairs) {
    struct tree_node *best = arena_copy(finder->arena, trial, finder->node_count, sizeof *trial);
    double lowest = INFINITY;

    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < GREEDY_TRIALS; i++) {
            bool is_plain = round == 0 && i == 0;
            double credit = is_plain ? 1 : 2 * random_fraction(finder);
            double noise = is_plain ? 0 : random_fraction(finder);
            contract_greedily(finder, &(struct greedy){trial, .credit = credit * credit,
                                                       .noise = noise * noise,
                                                       .sweeps = round == ROUNDS - 1});

            if (i == 0 || tree_cost(finder, trial) < tree_cost(finder, best)) {
                struct tree_node *spare = best;
                best = trial;
                trial = spare;
            }
        }

        double cost = improve(finder, best);
        if (round == 0 || cost < lowest) {
            lowest = cost;
            write_pairs(finder, best, finder->node_count - 1, &(struct pair *){pairs});
        }
    }
    return lowest;
}

dotrt_error *network_choose_path(const struct network *network, struct pair *pairs) {
    int count = network->count;
    if (count <= 2) {
        pairs[0] = (struct pair){0, 1};
        return NULL;
    }

    GUARD_WITH_SCRATCH(scratch);
    struct finder finder = {&scratch, count, 2 * count - 1,
                            (int)divide_up(network->labels.count, 64), bits_of(&network->output)};
    FOR_EACH_INDEXED(index, const struct label *, label, network->labels) {
        finder.sizes[index] = (double)max64(label->size.value, 1);
    }

    struct tree_node *tree = NEW_ARRAY(&scratch, struct tree_node, finder.node_count);
    for (int i = 0; i < count; i++)
        tree[i] = (struct tree_node){bits_of(&network->inputs[i]),
                                     subscripts_volume(network, &network->inputs[i])};

    struct subproblem whole = {.open = finder.output};
    for (; count <= MAX_SEARCHED_OPERANDS && whole.count < count; whole.count++)
        whole.leaves[whole.count] = whole.count;
    bool is_small = whole.count > 0 && write_equation(&finder, tree, &whole);

    if (is_small && count <= MAX_EXHAUSTIVE) {
        einsum_choose_order(&whole.equation, whole.operands, count, pairs);
        return NULL;
    }

    double cost = search_heuristically(&finder, tree, pairs);
    return is_small ? einsum_search_order(&whole.equation, whole.operands, count, cost, pairs)
                    : NULL;
}
