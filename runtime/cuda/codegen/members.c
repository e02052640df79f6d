#include "runtime/cuda/codegen/members.h"

#include <string.h>

#include "base/numbers.h"
#include "runtime/cuda/cost/gpu_model.h"

enum {
    WIDEST_LOAD_BYTES = 16
};

/* A set of members that are equal but for their pointers and sizes, and so share their slots. */
struct form {
    LIST(const struct thunk *) members;
    struct slots slots;
};

struct forms {
    LIST(struct form *) list;

    struct membership {
        const struct form *form;
        int index; /* among the form's members */
    } * of_member;
};

static bool same_sizes(const struct thunk *a, const struct thunk *b) {
    size_t bytes = a->nest.rank * sizeof(symint);
    bool same = memcmp(a->nest.extents, b->nest.extents, bytes) == 0;

    for (int i = 0; same && i < a->nest.accesses.count; i++)
        same = memcmp(thunk_access(a, i)->strides, thunk_access(b, i)->strides, bytes) == 0;
    return same;
}

static struct form *find_form(struct arena *arena, struct forms *forms, const struct thunk *member,
                              bool any_sizes) {
    for (int i = 0; i < forms->list.count; i++) {
        const struct thunk *first = forms->list.items[i]->members.items[0];
        if (thunk_same_form(first, member) && (any_sizes || same_sizes(first, member)))
            return forms->list.items[i];
    }

    struct form *form = NEW(arena, struct form);
    APPEND(arena, &forms->list, form);
    return form;
}

static struct forms find_forms(struct arena *arena, const struct thunk *whole, bool any_sizes) {
    struct forms forms = {.of_member =
                              NEW_ARRAY(arena, struct membership, thunk_member_count(whole))};

    for (int i = 0; i < thunk_member_count(whole); i++) {
        struct form *form = find_form(arena, &forms, thunk_member(whole, i), any_sizes);
        forms.of_member[i] = (struct membership){form, form->members.count};
        APPEND(arena, &form->members, thunk_member(whole, i));
    }

    for (int i = 0; i < forms.list.count; i++) {
        struct form *form = forms.list.items[i];
        form->slots = find_slots(arena, form->members.items, form->members.count, false);
    }
    return forms;
}

static struct kernel begin_member(const struct kernel *kernel, int part, const struct form *form) {
    return (struct kernel){kernel->conditions, thunk_member(kernel->step, part),
                           .body.arena = kernel->body.arena, .slots = form->slots};
}

/* A struct cannot have an empty array. */
static int numbers_in_struct(const struct form *form) {
    return (int)max64(1, form->slots.values.count);
}

static void print_fields(struct kernel *member, const struct form *form) {
    FOR_EACH_INDEXED(i, const struct access *, access, member->step->nest.accesses) {
        if (kernel_takes_pointer(member, i))
            text_printf(&member->body, "%s%s *p%d;\n", access->writes ? "" : "const ",
                        type_name(access->type), i);
    }
    text_printf(&member->body, "nest_numbers<%d> nest;\n", numbers_in_struct(form));
}

static void add_words(const struct kernel *kernel, struct members *members, int part,
                      struct membership own) {
    const struct slots *slots = &own.form->slots;
    struct arena *arena = kernel->body.arena;
    struct kernel member = begin_member(kernel, part, own.form);

    for (int i = 0; i < member.step->nest.accesses.count; i++) {
        if (kernel_takes_pointer(&member, i))
            APPEND(arena, &members->words, (struct word){part, .access = i});
    }

    for (int slot = 0; slot < numbers_in_struct(own.form); slot++) {
        symint number = slot < slots->values.count ? slots->values.items[slot][own.index] : sym(0);
        APPEND(arena, &members->words, (struct word){.access = -1, number});
    }
}

static int class_size(const struct members *members, int class) {
    int size = 0;
    for (int i = 0; i < members->count; i++)
        size += members->items[i].class == class;
    return size;
}

struct members write_members(struct kernel *kernel, member_writer *write, const void *context,
                             bool any_sizes) {
    struct arena *arena = kernel->body.arena;
    int count = thunk_member_count(kernel->step);
    struct forms forms = find_forms(arena, kernel->step, any_sizes);
    struct members members = {.items = NEW_ARRAY(arena, struct member, count)};
    struct table classes = {0};

    for (int i = 0; i < count; i++) {
        struct kernel member = begin_member(kernel, i, forms.of_member[i].form);
        print_fields(&member, forms.of_member[i].form);
        write(&member, context);

        /* The kernel asserts that it needs no more shared memory than this. A CUDA function also
         * has a single limit on its shared memory, so launches that differ in it must not share a
         * kernel. */
        text_printf(&member.body, "static constexpr u32 shared_bytes = %u;\n",
                    member.launch.shared_bytes);

        int class = table_find(&classes, member.body.bytes);
        if (class < 0) {
            class = members.class_count++;
            table_set(arena, &classes, member.body.bytes, class);
            text_printf(&kernel->declarations, "struct member_%d {\n%s};\n", class,
                        member.body.bytes);
        }

        members.items[i] = (struct member){class, class_size(&members, class), member.launch};
        members.count++;
    }

    for (int class = 0; class < members.class_count; class ++) {
        for (int i = 0; i < count; i++) {
            if (members.items[i].class == class)
                add_words(kernel, &members, i, forms.of_member[i]);
        }
    }
    return members;
}

void finish_members(struct kernel *kernel, const struct members *members, const char *more) {
    struct kernel_launch *launch = &kernel->launch;
    launch->table = members->words.items;
    launch->table_words = members->words.count;
    launch->uses_pdl = gpu_has(&kernel->conditions->plan->target, GPU_PDL);

    for (int i = 0; i < members->count; i++) {
        const struct kernel_launch *own = &members->items[i].launch;

        launch->threads = own->threads;
        launch->cluster = own->cluster;
        launch->takes_workspace |= own->takes_workspace;
        launch->shared_bytes = (unsigned)max64(launch->shared_bytes, own->shared_bytes);
        launch->occupancy =
            (int)max64(1, i == 0 ? own->occupancy : min64(launch->occupancy, own->occupancy));
    }

    /* The compiler may widen the last load to a whole vector. */
    launch->shared_bytes = (unsigned)round_up(launch->shared_bytes, WIDEST_LOAD_BYTES);

    text_add(&kernel->declarations, "struct table {\n");
    for (int class = 0; class < members->class_count; class ++)
        text_printf(&kernel->declarations, "member_%d of_%d[%d];\n", class, class,
                    class_size(members, class));
    text_printf(&kernel->declarations, "%s};\nstatic_assert(sizeof(table) == 8 * %d);\n", more,
                launch->table_words);
}

/* A member's index in the table, which is sorted by class. */
static int row_of(const struct members *members, const struct member *member) {
    int row = member->place;
    for (int i = 0; i < members->count; i++)
        row += members->items[i].class < member->class;
    return row;
}

/* Appends each member's first block to the table, in the table's order. Returns the total of
 * blocks. */
static symint add_starts(struct arena *arena, struct members *members) {
    symint start = sym(0);

    for (int class = 0; class < members->class_count; class ++) {
        for (int i = 0; i < members->count; i++) {
            if (members->items[i].class != class)
                continue;

            APPEND(arena, &members->words, (struct word){.access = -1, .number = start});
            start = sym_add(start, members->items[i].launch.blocks);
        }
    }
    return start;
}

/* Gives the kernel its members' tensor maps, in the table's order and equally many for each member.
 * Returns the text of the argument of `run` that follows the block. */
static const char *add_maps(struct kernel *kernel, const struct members *members) {
    struct kernel_launch *launch = &kernel->launch;
    int each = 0;

    for (int i = 0; i < members->count; i++)
        each = (int)max64(each, members->items[i].launch.map_count);
    if (each == 0)
        return "";

    launch->map_count = each * members->count;
    launch->maps = NEW_ARRAY(kernel->body.arena, struct tensor_map, launch->map_count);

    for (int i = 0; i < launch->map_count; i++) {
        const struct member *member = &members->items[i / each];
        struct tensor_map *map = &launch->maps[row_of(members, member) * each + i % each];

        *map = member->launch.maps[i % each % member->launch.map_count];
        map->part = i / each;
    }
    return arena_printf(kernel->body.arena, ", maps.items + %d * own.member", each);
}

void write_horizontal_fusion(struct kernel *kernel, member_writer *write) {
    struct arena *arena = kernel->body.arena;
    struct members members = write_members(kernel, write, kernel->step, true);
    const char *maps = add_maps(kernel, &members);
    bool are_even = true;

    for (int i = 0; i < members.count; i++)
        are_even &= sym_equal(members.items[i].launch.blocks, members.items[0].launch.blocks);

    if (are_even) {
        kernel->launch.blocks = sym_times(members.items[0].launch.blocks, members.count);
        text_printf(&kernel->body, "assignment own = interleave_members<%d>();\n", members.count);
    } else {
        kernel->launch.blocks = add_starts(arena, &members);
        text_add(&kernel->body, "assignment own = look_up_member(members.starts);\n");
    }

    for (int class = 0, first = 0; class < members.class_count; class ++) {
        int size = class_size(&members, class);
        if (class + 1 < members.class_count)
            text_printf(&kernel->body, "if (own.member < %d) ", first + size);

        text_printf(&kernel->body, "return members.of_%d[%s].run(own.block%s%s);\n", class,
                    size > 1 ? arena_printf(arena, "own.member - %d", first) : "0", maps,
                    members.items[0].launch.takes_workspace ? ", workspace" : "");
        first += size;
    }

    finish_members(kernel, &members,
                   are_even ? "" : arena_printf(arena, "s64 starts[%d];\n", members.count));
}
