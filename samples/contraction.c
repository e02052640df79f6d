/* How a compiler back end with its own buffers and kernels uses dotrt for just its dots. The sample
 * inspects the thunks of a contraction, runs the contraction on slices of one allocation, and then
 * builds a program around a custom kernel. That kernel is CPU code, so the sample runs on the CPU;
 * on a GPU the kernel would be launched on call->stream. */
#include <stdio.h>
#include <stdlib.h>

#include <dotrt.h>

enum {
    SLICE_BYTES = 256
};

static void check(dotrt_error *error) {
    if (error) {
        fprintf(stderr, "%s\n", dotrt_error_message(error));
        exit(EXIT_FAILURE);
    }
}

/* The custom kernel: a prefix sum along each row. */
static const char *running_sums(void *user, const dotrt_custom_call *call) {
    const int64_t *dims = call->operands[0].shape->dims;
    const float *from = call->operands[0].address;
    float *to = call->results[0].address;
    (void)user;

    for (int64_t i = 0; i < dims[0] * dims[1]; i++)
        to[i] = from[i] + (i % dims[1] > 0 ? to[i - 1] : 0);
    return NULL;
}

/* D = relu(2 A B - C), with B column-major. */
static dotrt_program *one_contraction(void) {
    const dotrt_shape by_rows = {DOTRT_F32, 2, {2, 2}, {2, 1}};
    const dotrt_shape by_columns = {DOTRT_F32, 2, {2, 2}, {1, 2}};
    dotrt_contraction contraction = {
        .size = sizeof contraction,
        .lhs = by_rows,
        .rhs = by_columns,
        .result = by_rows,
        .contracting = {.count = 1, .lhs = {1}, .rhs = {0}},
        .alpha = &(dotrt_scalar){.real = 2},
        .beta = &(dotrt_scalar){.real = -1},
        .addend = &by_rows,
        .activation = DOTRT_RELU,
    };

    dotrt_program *program;
    check(dotrt_program_from_contraction(&contraction, &program));
    return program;
}

static dotrt_value add(dotrt_builder *builder, dotrt_instruction instruction) {
    dotrt_value value;
    instruction.size = sizeof instruction;
    check(dotrt_builder_add(builder, &instruction, &value));
    return value;
}

/* The running sums of A B. */
static dotrt_program *whole_program(void) {
    dotrt_builder *builder;
    dotrt_program *program;
    check(dotrt_builder_create("sums", &builder));

    dotrt_value operands[2];
    operands[0] = add(builder, (dotrt_instruction){.op = "parameter", .shape_text = "f32[2,2]"});
    operands[1] =
        add(builder, (dotrt_instruction){.op = "parameter", .shape_text = "f32[2,2]{0,1}"});

    dotrt_value product = add(builder, (dotrt_instruction){
                                           .op = "einsum",
                                           .operands = operands,
                                           .operand_count = 2,
                                           .attributes = "equation=\"ik,kj->ij\"",
                                       });
    dotrt_value sums = add(builder, (dotrt_instruction){
                                        .op = "custom-call",
                                        .operands = &product,
                                        .operand_count = 1,
                                        .attributes = "custom_call_target=\"running_sums\"",
                                        .shape_text = "f32[2,2]",
                                    });

    check(dotrt_builder_result(builder, sums, NULL, -1));
    check(dotrt_builder_finish(builder, &program));
    dotrt_builder_release(builder);
    return program;
}

static void print_thunks(const dotrt_plan *plan) {
    for (size_t i = 0; i < dotrt_plan_thunk_count(plan); i++) {
        dotrt_thunk thunk = {.size = sizeof thunk};
        check(dotrt_plan_thunk(plan, i, &thunk));

        printf("%s", thunk.kind);
        if (thunk.a.access >= 0)
            printf(" %c%c", thunk.a.op, thunk.b.op);
        printf(", ");
    }
}

/* Runs and releases the program. The operands, the result and the workspace are slices of one
 * allocation. */
static void run(dotrt_device *device, dotrt_program *program) {
    static const float operands[3][4] = {{1, 2, 3, 4}, {5, 7, 6, 8}, {50, 40, 30, 20}};
    const dotrt_custom_target target = {
        .size = sizeof target, .name = "running_sums", .function = running_sums};
    dotrt_executable_options options = {
        .size = sizeof options, .targets = &target, .target_count = 1};
    dotrt_plan *plan;
    dotrt_executable *executable;

    check(dotrt_plan_create(program, device, NULL, &plan));
    check(dotrt_executable_create(plan, device, &options, &executable));
    print_thunks(plan);

    size_t workspace_bytes = dotrt_executable_workspace_bytes(executable);
    dotrt_buffer slices[5];
    void *memory;
    check(dotrt_device_allocate(device, (size_t)4 * SLICE_BYTES + workspace_bytes, &memory));

    for (size_t i = 0; i < 5; i++)
        slices[i] =
            (dotrt_buffer){(char *)memory + i * SLICE_BYTES, i < 4 ? SLICE_BYTES : workspace_bytes};
    for (size_t i = 0; i < 3; i++)
        check(dotrt_device_write(device, slices[i].address, operands[i], sizeof operands[i]));

    dotrt_binding binding = {
        .size = sizeof binding,
        .executable = executable,
        .parameters = slices,
        .parameter_count = dotrt_program_port_count(program, DOTRT_PARAMETERS),
        .results = &slices[3],
        .result_count = 1,
        .workspace = slices[4],
    };
    check(dotrt_run(&binding, NULL));

    float d[4];
    check(dotrt_device_read(device, d, slices[3].address, sizeof d));
    printf("giving %g %g %g %g\n", d[0], d[1], d[2], d[3]);

    dotrt_device_free(device, memory);
    dotrt_executable_release(executable);
    dotrt_plan_release(plan);
    dotrt_program_release(program);
}

int main(void) {
    dotrt_device *device;
    dotrt_device_options options = {.size = sizeof options, .flags = DOTRT_NO_ENVIRONMENT};
    check(dotrt_device_open("cpu", &options, &device));

    run(device, one_contraction());
    run(device, whole_program());

    dotrt_device_release(device);
    return EXIT_SUCCESS;
}
