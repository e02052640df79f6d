/* A position in a program's text, and the tokens that the formats have in common. Copy a scanner
 * to look ahead. Every function first skips spaces and comments. */
#pragma once

#include "ir/attributes.h"
#include "ir/shape.h"

/* The named dimensions that a text has given so far, with their bounds. */
struct bounds {
    LIST(dotrt_size) list;
};

struct scanner {
    struct arena *arena; /* for what is read */
    const char *source;  /* the file's name */
    const char *next;    /* the text ends with a zero byte */
    int line;

    /* The instruction being read, if any, which errors then name. */
    const char *instruction;
    int instruction_line;

    struct bounds *bounds; /* NULL where every dimension must be a number */
};

/* A piece of the text. */
struct span {
    const char *start;
    int length;
};

/* A list with at most one number for each dimension. */
struct numbers {
    int64_t items[MAX_RANK];
    int count;
};

static inline bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static inline bool is_letter(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

/* -1 if the character is no hexadecimal digit. */
int hex_digit(char c);

struct span span_of(const char *string);
bool span_is(struct span span, const char *string);

/* The strings end with NULL. */
bool span_is_any(struct span span, const char *const *strings);

/* The length to quote in a message, with "%.*s". */
int span_shown(struct span span);

struct int_list numbers_keep(struct arena *arena, const struct numbers *numbers);

/* The next character, which is zero at the end. */
char scan_peek(struct scanner *scanner);

/* These step over the punctuation, or the whole word, if it comes next. */
bool scan_accept(struct scanner *scanner, const char *punctuation);
bool scan_keyword(struct scanner *scanner, const char *word);

dotrt_error *scan_expect(struct scanner *scanner, const char *punctuation);

/* An error that says what was wanted, and quotes what comes next instead. */
NEVER_NULL dotrt_error *scan_unexpected(struct scanner *scanner, const char *wanted);

/* After an item of a list: steps over a comma, or over the closing punctuation. */
dotrt_error *scan_more(struct scanner *scanner, const char *close, bool *more);

/* Letters, digits and any of "_.$-". Empty if something else comes next. */
struct span scan_word(struct scanner *scanner);

/* A word, copied to the arena. */
dotrt_error *scan_name(struct scanner *scanner, const char *wanted, const char **name);

/* What stands between double quotes, with its escapes as they are. */
dotrt_error *scan_string(struct scanner *scanner, struct span *contents);

/* Undoes the escapes of quotes, backslashes and numbered bytes; NULL if there is any other. */
const char *span_unescape(struct arena *arena, struct span contents, bool is_mlir);

/* A string with its escapes undone. */
dotrt_error *scan_text(struct scanner *scanner, bool is_mlir, const char **text);

dotrt_error *scan_integer(struct scanner *scanner, int64_t *integer);
dotrt_error *scan_flag(struct scanner *scanner, bool *flag);

/* Any number of integers, with commas between them. */
dotrt_error *scan_numbers(struct scanner *scanner, struct numbers *numbers);
dotrt_error *scan_list(struct scanner *scanner, const char *open, const char *close,
                       struct numbers *numbers);

/* HLO's and MLIR's "[start:limit]" or "[start:limit:stride]", without the brackets. */
dotrt_error *scan_range(struct scanner *scanner, int64_t triple[3]);

/* Whether < and > count as brackets, as (), [] and {} always do. */
enum brackets {
    PLAIN_BRACKETS,
    ANGLE_BRACKETS,
};

/* Steps from an opening bracket to just past its partner. */
dotrt_error *scan_skip_group(struct scanner *scanner, enum brackets brackets);

/* Steps over words, strings and groups, up to a space, a comma or a closing bracket. */
dotrt_error *scan_skip_value(struct scanner *scanner, enum brackets brackets);

/* Puts "file:line: instruction 'name': " before an error; NULL stays NULL. */
dotrt_error *scan_locate(const struct scanner *scanner, dotrt_error *error);
