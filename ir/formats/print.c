/* The public function that prints programs. */
#include "ir/formats/hlo/writer.h"
#include "ir/formats/json/format.h"

static dotrt_error *write_program(struct text *text, const dotrt_program *program,
                                  dotrt_format format) {
    if (format == DOTRT_FORMAT_JSON) {
        json_write(text, program);
        return NULL;
    }
    if (format != DOTRT_FORMAT_HLO)
        return INVALID("%d is not a format", (int)format);

    TRY(hlo_verify_ports(program));
    hlo_write(text, program);
    return NULL;
}

static dotrt_error *print_guarded(struct text *text, const dotrt_program *program,
                                  dotrt_format format, char **copy) {
    GUARD_ALLOCATIONS();
    TRY(write_program(text, program, format));
    return text_export(text, copy);
}

dotrt_error *dotrt_program_print(const dotrt_program *program, dotrt_format format, char **text) {
    REQUIRE(text);
    *text = NULL;
    REQUIRE(program);

    struct arena scratch = {0};
    dotrt_error *error = print_guarded(&(struct text){&scratch}, program, format, text);
    arena_release(&scratch);
    return error;
}
