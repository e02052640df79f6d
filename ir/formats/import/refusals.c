/* The errors for names that dotrt does not know. Each error gives the cause, and the nearest thing
 * that works. */
#include "ir/formats/import/syntax.h"

#include <ctype.h>
#include <string.h>

#include "base/numbers.h"

enum {
    LONGEST_KEY = 40,
    MAX_TYPO_DISTANCE = 2, /* a name further than this from every opcode is not a typo */
};

/* Each list below has names in lower case, with no hyphens or underscores, and with a space on both
 * sides. */

/* What other frameworks call dotrt's operations. */
static const struct {
    enum op op;
    const char *names;
} synonyms[] = {
    {OP_DOT, " matmul batchmatmul batchedmatmul bmm mm gemm gemv linear dense tensordot contract "
             "contraction inner outer "},
    {OP_TRIANGULAR_SOLVE, " trsm solvetriangular "},
    {OP_REDUCE, " sum reducesum reducemax reducemin reduceprod amax amin "},
    {OP_TRANSPOSE, " permute swapaxes "},
    {OP_RESHAPE, " view flatten squeeze unsqueeze expanddims "},
    {OP_BROADCAST, " broadcastto expand "},
    {OP_CONCATENATE, " concat cat "},
    {OP_REVERSE, " rev flip "},
    {OP_GATHER, " take embedding indexselect "},
    {OP_SCATTER, " scatteradd indexput indexadd indexcopy "},
    {OP_CUMULATIVE, " cumsum cumprod cummax cummin "},
    {OP_CONSTANT, " const "},
    {OP_IOTA, " arange "},
    {OP_CONVERT, " cast astype convertelementtype "},
    {OP_SELECT, " where "},
    {OP_CLAMP, " clip "},
    {OP_COMPARE, " eq ne lt le gt ge equal less greater "},
    {OP_SUBTRACT, " sub "},
    {OP_MULTIPLY, " mul "},
    {OP_DIVIDE, " div "},
    {OP_REMAINDER, " rem fmod "},
    {OP_POWER, " pow "},
    {OP_MAXIMUM, " max "},
    {OP_MINIMUM, " min "},
    {OP_NEGATE, " neg negative "},
    {OP_EXP, " exp "},
    {OP_EXPM1, " expm1 "},
    {OP_LOG1P, " log1p "},
    {OP_LOGISTIC, " sigmoid "},
    {OP_SIN, " sin "},
    {OP_COS, " cos "},
    {OP_ROUND_EVEN, " round rint "},
    {OP_CLZ, " clz "},
};

/* Functions that no format has as one operation. */
static const struct {
    const char *names, *formula;
} formulas[] = {
    {" relu ", "the 'maximum' of its operand and zero"},
    {" silu swish ", "its operand times the operand's 'logistic'"},
    {" gelu ", "arithmetic around 'erf' or 'tanh'"},
    {" softmax logsoftmax layernorm rmsnorm mean ", "'reduce', 'broadcast' and arithmetic"},
    {" addmm baddbmm ", "a 'dot' and an 'add'"},
};

/* Real XLA operations that dotrt lacks, which must not be mistaken for misspellings. */
static const struct {
    const char *names, *nearest;
} unsupported_ops[] = {
    {" conv convolution dynamicconv ", "a dot for each place in the window does the same"},
    {" selectandscatter ", "compare the array with its pooled values, or scatter by argmax"},
    {" scan ", "cumulative and reduce-window give running sums"},
    {" map ", "elementwise operations take whole arrays"},
    {" fft ", "a dot with the DFT matrix does the same"},
    {" cholesky ", "pass the factor as a parameter, for triangular-solve"},
    {" rng rngbitgenerator rnggetandupdatestate ",
     "pass random numbers as a parameter, or use JAX's default threefry keys"},
    {" infeed outfeed send senddone recv recvdone ", "use parameters and results"},
    {" collectivebroadcast raggedalltoall ", "all-gather and all-to-all are supported"},
    {" uniformquantize uniformdequantize ", "use integers and scales"},
};

static const struct {
    const char *prefix, *remedy;
} other_dialects[] = {
    {"torch.", "export it with torch-mlir's output_type=\"stablehlo\""},
    {"vhlo.", "convert it with stablehlo-opt --vhlo-legalize-to-stablehlo"},
    {"shape.", "convert it with stablehlo-opt --shape-legalize-to-stablehlo"},
    {"onnx.", "lower it to StableHLO"},
    {"tf.", "lower it to StableHLO"},
    {"ml_program.", "pass the model's state as arguments and results"},
    {"tosa.", "export the model as StableHLO"},
    {"linalg.", "export the model as StableHLO"},
};

struct key {
    char string[LONGEST_KEY + 3];
};

static struct key key_of(const char *name) {
    struct key key = {" "};
    int length = 1;

    for (; *name && length <= LONGEST_KEY; name++) {
        if (*name != '-' && *name != '_')
            key.string[length++] = *name == ' ' ? '?' : (char)tolower((unsigned char)*name);
    }
    key.string[length] = ' ';
    return key;
}

/* Finds an operation by its name in the other format, or in another framework. Returns -1 if there
 * is none. */
static int find_synonym(const char *key) {
    for (int i = 0; i < COUNT_OF(synonyms); i++) {
        if (strstr(synonyms[i].names, key))
            return (int)synonyms[i].op;
    }
    for (int op = 0; op < OP_COUNT; op++) {
        const char *mlir_name = op_table[op].mlir_name;
        if (strcmp(key_of(op_name(op)).string, key) == 0 ||
            (mlir_name && strcmp(key_of(strchr(mlir_name, '.') + 1).string, key) == 0))
            return op;
    }
    return -1;
}

dotrt_error *refuse_dialect(struct span name) {
    for (int i = 0; i < COUNT_OF(other_dialects); i++) {
        if (strncmp(name.start, other_dialects[i].prefix, strlen(other_dialects[i].prefix)) == 0)
            return UNSUPPORTED("'%.*s' is not of StableHLO, the dialect that dotrt reads; %s",
                               span_shown(name), name.start, other_dialects[i].remedy);
    }
    return NULL;
}

dotrt_error *refuse_opcode(const char *opcode, const char *stem, bool is_mlir,
                           const struct suggestion *suggestion) {
    struct key key = key_of(stem);
    int op = find_synonym(key.string);
    const char *ours = op < 0 ? NULL : is_mlir ? op_table[op].mlir_name : op_name(op);

    if (ours)
        return refuse_unknown("operation", &(struct suggestion){opcode, .nearest = ours});

    for (int i = 0; i < COUNT_OF(formulas); i++) {
        if (strstr(formulas[i].names, key.string))
            return UNSUPPORTED("there is no operation '%s'; write it as %s", opcode,
                               formulas[i].formula);
    }
    for (int i = 0; i < COUNT_OF(unsupported_ops); i++) {
        if (strstr(unsupported_ops[i].names, key.string))
            return UNSUPPORTED("the operation '%s' is outside dotrt's scope; %s", opcode,
                               unsupported_ops[i].nearest);
    }

    if (suggestion->nearest && suggestion->distance <= MAX_TYPO_DISTANCE)
        return refuse_unknown("operation", suggestion);
    return UNSUPPORTED("dotrt has no operation '%s'; docs/operations.md lists those that it has",
                       opcode);
}

dotrt_error *refuse_unknown(const char *what, const struct suggestion *suggestion) {
    if (!suggestion->nearest)
        return INVALID("there is no %s '%s'", what, suggestion->word);
    return INVALID("there is no %s '%s'; did you mean '%s'?", what, suggestion->word,
                   suggestion->nearest);
}

dotrt_error *refuse_element_type(struct span name) {
    return UNSUPPORTED("'%.*s' is not one of dotrt's element types", span_shown(name), name.start);
}

dotrt_error *refuse_second_module(void) {
    return INVALID("a second module starts here, but a program is one module; give each a file of "
                   "its own, or if the modules check themselves, 'dotrt test' runs such files");
}
