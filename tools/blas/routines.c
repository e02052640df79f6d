/* Exports the intercepted routines under their Fortran and CBLAS names, and under the names that
 * the linker's --wrap option uses. */
#include "intercept.h"

#include <stddef.h>

#include "dotrt_blas.h"

/* CBLAS's enum values, repeated here because cblas.h differs from one library to the next. */
enum {
    ROW_MAJOR = 101,
    COLUMN_MAJOR = 102,
    NO_TRANSPOSE = 111,
    TRANSPOSE = 112,
    ADJOINT = 113,
};

static int op_of_letter(const char *letter) {
    switch (*letter) {
    case 'N':
    case 'n':
        return NO_TRANSPOSE;
    case 'T':
    case 't':
    case 'C':
    case 'c':
        return TRANSPOSE;
    default:
        return 0;
    }
}

static const char *letter_of(const dotrt_operand *operand) {
    return operand->op == DOTRT_TRANSPOSE ? "T" : "N";
}

/* An invalid op is turned into an invalid leading dimension, so that the call is forwarded. */
static dotrt_operand operand_of(dotrt_type type, int op, const void *address, int ld) {
    return (dotrt_operand){type, op == NO_TRANSPOSE ? DOTRT_AS_IS : DOTRT_TRANSPOSE, address,
                           op >= NO_TRANSPOSE && op <= ADJOINT ? ld : 0};
}

static bool take_in_order(int order, struct product product) {
    product.call.size = sizeof product.call;
    product.call.flags = order == ROW_MAJOR ? DOTRT_ROW_MAJOR : 0;
    if (order != ROW_MAJOR && order != COLUMN_MAJOR)
        product.call.c.ld = 0;
    return take_product(&product);
}

/* Each call site caches the address of the function that it forwards to. */
#define STRING(name) #name
#define PASS_ON(name, ...)                                                                         \
    do {                                                                                           \
        static any_function *_Atomic next;                                                         \
        ((__typeof__(name) *)next_function(&next, STRING(name)))(__VA_ARGS__);                     \
    } while (0)

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are parts of a declaration. */
#define ROUTINE(name, parameters) DEFINE_ROUTINE(name, parameters)
#define DEFINE_ROUTINE(name, parameters)                                                           \
    void name parameters;                                                                          \
    __attribute__((alias(#name))) void __wrap_##name parameters;                                   \
    void name parameters
/* NOLINTEND(bugprone-macro-parentheses) */

#define REAL float
#define TYPE DOTRT_F32
#define FORTRAN(name) s##name##_
#define CBLAS(name) cblas_s##name
#define NAMED(name) name##_of_floats
#include "routines.h"
#undef REAL
#undef TYPE
#undef FORTRAN
#undef CBLAS
#undef NAMED

#define REAL double
#define TYPE DOTRT_F64
#define FORTRAN(name) d##name##_
#define CBLAS(name) cblas_d##name
#define NAMED(name) name##_of_doubles
#include "routines.h"

/* Forwards through the Fortran interface, which every BLAS has. A row-major call becomes the
 * column-major call on the transposes. */
void pass_on(const struct product *product) {
    dotrt_call call = product->call;

    if (call.flags & DOTRT_ROW_MAJOR) {
        call.m = product->call.n;
        call.n = product->call.m;
        if (call.routine == DOTRT_GEMM) {
            call.a = product->call.b;
            call.b = product->call.a;
        } else {
            call.a.op = call.a.op == DOTRT_AS_IS ? DOTRT_TRANSPOSE : DOTRT_AS_IS;
        }
    }

    if (call.c.type == DOTRT_F32)
        pass_on_of_floats(&call, (float)product->alpha, (float)product->beta);
    else
        pass_on_of_doubles(&call, product->alpha, product->beta);
}
