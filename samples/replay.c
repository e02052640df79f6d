/* Records C += A B once, and replays it three times: on a GPU if there is one, else on the CPU. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "dotrt.h"

static const char *const text =
    "HloModule update, input_output_alias={ {}: (0, {}) }\n"
    "ENTRY main {\n"
    "  c = f32[2,2] parameter(0)\n"
    "  a = f32[2,2] parameter(1)\n"
    "  b = f32[2,2] parameter(2)\n"
    "  product = f32[2,2] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n"
    "  ROOT sum = f32[2,2] add(c, product)\n"
    "}\n";

static void check(dotrt_error *error) {
    if (error) {
        fprintf(stderr, "%s\n", dotrt_error_message(error));
        exit(EXIT_FAILURE);
    }
}

int main(void) {
    dotrt_device *device;
    dotrt_program *program;
    dotrt_plan *plan;
    dotrt_executable *executable;

    check(dotrt_device_open("auto", &device));
    check(dotrt_program_parse(text, strlen(text), "update", &program));
    check(dotrt_plan_create(program, device, NULL, &plan));
    check(dotrt_executable_create(plan, device, &executable));

    /* The buffers may be parts of one allocation. */
    float matrices[3][4] = {{0, 0, 0, 0}, {1, 2, 3, 4}, {5, 6, 7, 8}};
    dotrt_buffer buffers[3];
    void *memory;

    check(dotrt_device_allocate(device, sizeof matrices, &memory));
    check(dotrt_device_write(device, memory, matrices, sizeof matrices));
    for (size_t i = 0; i < 3; i++)
        buffers[i] = (dotrt_buffer){(char *)memory + i * sizeof matrices[0], sizeof matrices[0]};

    dotrt_commands *commands;
    dotrt_binding binding = {
        .size = sizeof binding,
        .parameters = buffers,
        .parameter_count = 3,
        .results = &buffers[0],
        .result_count = 1,
    };
    check(dotrt_commands_create(executable, &binding, &commands));

    for (int replay = 0; replay < 3; replay++)
        check(dotrt_commands_launch(commands, NULL));

    float c[4];
    check(dotrt_device_read(device, c, memory, sizeof c));
    printf("%g %g\n%g %g\n", c[0], c[1], c[2], c[3]);

    dotrt_commands_release(commands);
    dotrt_device_free(device, memory);
    dotrt_executable_release(executable);
    dotrt_plan_release(plan);
    dotrt_program_release(program);
    dotrt_device_release(device);
    return EXIT_SUCCESS;
}
