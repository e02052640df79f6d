/* Replaying command buffers: C += A B and a copy of C are recorded once and replayed, and then the
 * same commands are bound to another C. The sample runs on a GPU if there is one, and else on the
 * CPU. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <dotrt.h>

/* The step size is a parameter, so each replay reads it from the device. */
static const char *const text =
    "HloModule update, input_output_alias={ {}: (0, {}) }\n"
    "ENTRY main {\n"
    "  c = f32[2,2] parameter(0)\n"
    "  a = f32[2,2] parameter(1)\n"
    "  b = f32[2,2] parameter(2)\n"
    "  step = f32[] parameter(3)\n"
    "  product = dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n"
    "  steps = f32[2,2] broadcast(step), dimensions={}\n"
    "  change = multiply(steps, product)\n"
    "  ROOT sum = add(c, change)\n"
    "}\n";

/* The buffers are parts of one allocation. */
enum part {
    FIRST_C,
    SECOND_C,
    A,
    B,
    STEP,
    SNAPSHOT,
    PARTS
};

static const float initial[PARTS][4] = {[A] = {1, 2, 3, 4}, [B] = {5, 6, 7, 8}, [STEP] = {1}};

static void check(dotrt_error *error) {
    if (error) {
        fprintf(stderr, "%s\n", dotrt_error_message(error));
        exit(EXIT_FAILURE);
    }
}

static dotrt_executable *compile(dotrt_device *device) {
    dotrt_program *program;
    dotrt_plan *plan;
    dotrt_executable *executable;

    check(dotrt_program_parse(text, strlen(text), "update", &program));
    check(dotrt_plan_create(program, device, NULL, &plan));
    check(dotrt_executable_create(plan, device, NULL, &executable));

    dotrt_plan_release(plan);
    dotrt_program_release(program);
    return executable;
}

/* Recording the same C for a second time only looks up the earlier recording. */
static void record(dotrt_commands *commands, dotrt_executable *executable,
                   const dotrt_buffer *parts, enum part c) {
    dotrt_buffer parameters[] = {parts[c], parts[A], parts[B], parts[STEP]};
    dotrt_binding bindings[] = {
        {
            .size = sizeof(dotrt_binding),
            .executable = executable,
            .parameters = parameters,
            .parameter_count = 4,
            .results = &parts[c],
            .result_count = 1,
        },
        {
            .size = sizeof(dotrt_binding),
            .action = DOTRT_COPY,
            .parameters = &parts[c],
            .parameter_count = 1,
            .results = &parts[SNAPSHOT],
            .result_count = 1,
        },
    };
    check(dotrt_commands_record(commands, bindings, 2));
}

static void print_snapshot(dotrt_device *device, const dotrt_buffer *parts) {
    float c[4];
    check(dotrt_device_read(device, c, parts[SNAPSHOT].address, sizeof c));
    printf("%g %g %g %g\n", c[0], c[1], c[2], c[3]);
}

int main(void) {
    dotrt_device *device;
    dotrt_commands *commands;
    dotrt_buffer parts[PARTS];
    void *memory;

    check(dotrt_device_open("auto", NULL, &device));
    check(dotrt_commands_create(device, NULL, &commands));
    dotrt_executable *executable = compile(device);

    check(dotrt_device_allocate(device, sizeof initial, &memory));
    check(dotrt_device_write(device, memory, initial, sizeof initial));
    for (size_t i = 0; i < PARTS; i++)
        parts[i] = (dotrt_buffer){(char *)memory + i * sizeof initial[0], sizeof initial[0]};

    record(commands, executable, parts, FIRST_C);
    for (int replay = 0; replay < 3; replay++)
        check(dotrt_commands_launch(commands, NULL));
    print_snapshot(device, parts);

    check(dotrt_device_write(device, parts[STEP].address, &(float){-1}, sizeof(float)));
    record(commands, executable, parts, SECOND_C);
    check(dotrt_commands_launch(commands, NULL));
    print_snapshot(device, parts);

    record(commands, executable, parts, FIRST_C);
    check(dotrt_commands_launch(commands, NULL));
    print_snapshot(device, parts);

    dotrt_commands_release(commands);
    dotrt_executable_release(executable);
    dotrt_device_free(device, memory);
    dotrt_device_release(device);
    return EXIT_SUCCESS;
}
