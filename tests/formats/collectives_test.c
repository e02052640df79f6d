/* How the formats spell collectives. */
#include "tests/formats/support.h"

#include <stdio.h>

#include "ir/rules/collective.h"

#define SUM "sum { a = f32[] parameter(0)  b = f32[] parameter(1)  c = add(a, b) }\n"
#define ON_EIGHT(body)                                                                             \
    "HloModule m, num_partitions=8\n" SUM "ENTRY main { x = f32[8] parameter(0)\n" body " }"
#define GATHER(groups)                                                                             \
    ON_EIGHT("y = all-gather(x), dimensions={0}, replica_groups=" groups                           \
             ", channel_id=1, use_global_device_ids=true")

static void expect_round_trips(const dotrt_program *program) {
    for (dotrt_format format = DOTRT_FORMAT_JSON; format <= DOTRT_FORMAT_HLO; format++) {
        dotrt_program *again = print_and_parse(program, format);
        expect_same_program(again, program);
        cr_expect_eq(dotrt_program_rank_count(again), dotrt_program_rank_count(program));
        dotrt_program_release(again);
    }
}

static void expect_groups(const char *text, const char *expected) {
    dotrt_program *program = parse(text);
    expect_list(named(program, "y")->attributes.groups, expected);
    expect_round_trips(program);
    dotrt_program_release(program);
}

Test(collectives, groups_may_be_lists_or_an_iota) {
    expect_groups(GATHER("{{0,7,1,6},{5,2,4,3}}"), "0,7,1,6,-1,5,2,4,3,-1");
    expect_groups(GATHER("{}"), "");
    expect_groups(GATHER("[2,4]<=[8]"), "0,1,2,3,-1,4,5,6,7,-1");
    expect_groups(GATHER("[2,4]<=[2,2,2]T(2,0,1)"), "0,2,4,6,-1,1,3,5,7,-1");
}

Test(collectives, groups_may_be_axes_of_a_mesh) {
    expect_groups(GATHER("mesh['x'=4,'y'=2] {'x'}"), "0,2,4,6,-1,1,3,5,7,-1");
    expect_groups(GATHER("mesh['x'=4,'y'=2] {'y','x'}"), "0,2,4,6,1,3,5,7,-1");
    expect_groups(GATHER("mesh['x'=4,'y'=2] {'x':(1)2,'y'}"), "0,1,4,5,-1,2,3,6,7,-1");
    expect_groups(GATHER("mesh['x'=4,'y'=2] {'x':(2)2,'y'}"), "0,1,2,3,-1,4,5,6,7,-1");
    expect_groups(GATHER("mesh['x'=2,'y'=4], device_ids=(7,6,5,4,3,2,1,0) {'y'}"),
                  "7,6,5,4,-1,3,2,1,0,-1");
    expect_groups(GATHER("mesh['x'=2,'y'=4], device_ids=([2,4]T(1,0)) {'y'}"),
                  "0,4,1,5,-1,2,6,3,7,-1");
}

Test(collectives, a_start_and_its_done_are_one_instruction) {
    dotrt_program *program =
        parse("HloModule m, replica_count=2\n" SUM
              "wrapped { p = f32[8] parameter(0)  y = all-to-all(p), dimensions={0} }\n"
              "ENTRY main { x = f32[8] parameter(0)\n"
              "a = ((f32[8]), f32[4]) reduce-scatter-start(x), dimensions={0}, to_apply=sum\n"
              "b = ((f32[8]), f32[8]) async-start(x), calls=wrapped\nc = async-update(b)\n"
              "part = f32[4] reduce-scatter-done(a)\nturned = f32[8] async-done(c)\n"
              "both = tuple(part, turned) }");

    cr_expect_eq(program->instructions.count, 3);
    expect_instruction(program, "a", OP_REDUCE_SCATTER, "x", "f32[4]");
    expect_port(program, DOTRT_RESULTS, 1, "wrapped.y", "f32[8]", -1);
    expect_round_trips(program);
    dotrt_program_release(program);
}

Test(collectives, json_has_starts_and_dones_too) {
    dotrt_program *program =
        parse("{\"format\": \"dotrt.program/1\", \"num_partitions\": 2, \"instructions\": ["
              "{\"name\": \"x\", \"op\": \"parameter\", \"shape\": \"f32[3]\"},"
              "{\"name\": \"s\", \"op\": \"collective-permute-start\", \"operands\": [\"x\"],"
              " \"channel_id\": 1, \"source_target_pairs\": [[1, 0]]},"
              "{\"name\": \"y\", \"op\": \"collective-permute-done\", \"operands\": [\"s\"]}],"
              "\"results\": [\"y\"]}");

    expect_instruction(program, "s", OP_COLLECTIVE_PERMUTE, "x", "f32[3]");
    expect_list(named(program, "s")->attributes.groups, "1,0,-1");
    dotrt_program_release(program);
}

Test(collectives, stablehlo_lists_its_groups) {
    dotrt_program *program = parse(
        "module attributes {mhlo.num_partitions = 2 : i32, mhlo.num_replicas = 1 : i32} {\n"
        "func.func @main(%x: tensor<2x4xf32>) -> (tensor<4x2xf32>, tensor<ui32>) {\n"
        "%sum = \"stablehlo.all_reduce\"(%x) <{channel_handle = #stablehlo.channel_handle<handle = "
        "1, type = 1>, replica_groups = dense<[[1, 0]]> : tensor<1x2xi64>, "
        "use_global_device_ids}> ({\n^bb0(%a: tensor<f32>, %b: tensor<f32>):\n"
        "%c = stablehlo.add %a, %b : tensor<f32>\nstablehlo.return %c : tensor<f32>\n"
        "}) : (tensor<2x4xf32>) -> tensor<2x4xf32>\n"
        "%turned = \"stablehlo.all_to_all\"(%sum) <{channel_handle = "
        "#stablehlo.channel_handle<handle = 2, type = 1>, concat_dimension = 0 : i64, "
        "replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>, split_count = 2 : i64, "
        "split_dimension = 1 : i64}> : (tensor<2x4xf32>) -> tensor<4x2xf32>\n"
        "%id = stablehlo.partition_id : tensor<ui32>\n"
        "return %turned, %id : tensor<4x2xf32>, tensor<ui32> } }");

    cr_expect_eq(dotrt_program_rank_count(program), 2);
    cr_expect(named(program, "sum")->attributes.uses_global_ids);
    expect_list(named(program, "sum")->attributes.groups, "1,0,-1");
    expect_instruction(program, "turned", OP_ALL_TO_ALL, "sum", "f32[2,4]");
    dotrt_program_release(program);
}

Test(collectives, mistakes_are_refused) {
    static const struct refusal refusals[] = {
        {GATHER("{{0,1,2,3},{4,5,6,8}}"), DOTRT_INVALID, "there is no rank 8"},
        {GATHER("{{0,1,2,3},{4,5,6,6}}"), DOTRT_INVALID, "rank 6 is listed twice"},
        {GATHER("{{0,1,2,3}}"), DOTRT_INVALID, "leave out 4"},
        {GATHER("{{0,1,2},{3,4,5,6,7}}"), DOTRT_INVALID, "must be of one size"},
        {GATHER("{{}}"), DOTRT_INVALID, "is empty"},
        {GATHER("{{-1}}"), DOTRT_INVALID, "is -1"},
        {GATHER("[2,2]<=[8]"), DOTRT_INVALID, "with 8 members in all"},
        {GATHER("[2,4]<=[2,4]T(1,1)"), DOTRT_INVALID, "each dimension once"},
        {GATHER("[1,9999999999]<=[9999999999]"), DOTRT_UNSUPPORTED, "limit of 4096 ranks"},
        {GATHER("mesh['x'=8] {'y'}"), DOTRT_INVALID, "no axis 'y'"},
        {GATHER("mesh['x'=8] {'x':(1)4,'x':(2)2}"), DOTRT_INVALID, "overlap"},
        {GATHER("mesh['x'=8] {'x':(1)3}"), DOTRT_INVALID, "does not divide"},
        {GATHER("mesh['x'=8], device_ids=(0,1) {'x'}"), DOTRT_INVALID, "but 2 device_ids"},
        {ON_EIGHT("y = all-gather(x), dimensions={0}, replica_groups={{0,1}}"), DOTRT_INVALID,
         "there is no replica 1: the program's replica_count is 1"},
        {ON_EIGHT("y = all-gather(x), dimensions={1}"), DOTRT_INVALID, "dimensions"},
        {ON_EIGHT("y = all-to-all(x, x), channel_id=1"), DOTRT_INVALID, "cannot be divided"},
        {ON_EIGHT("y = collective-permute(x), channel_id=1, source_target_pairs={{0,1},{2,1}}"),
         DOTRT_INVALID, "among the targets: partition 1 is listed twice"},
        {ON_EIGHT("y = all-reduce(x), to_apply=main"), DOTRT_UNSUPPORTED, "reducer must be"},
        {ON_EIGHT("y = all-gather-done(x)"), DOTRT_INVALID, "takes what a start gave"},
        {ON_EIGHT("y = all-gather-start(), dimensions={0}"), DOTRT_INVALID, "at least one"},
        {"HloModule m, replica_count=64, num_partitions=65\nENTRY main { y = replica-id() }",
         DOTRT_UNSUPPORTED, "limit of 4096 ranks"},
    };
    expect_refusals(refusals, COUNT_OF(refusals));
}
