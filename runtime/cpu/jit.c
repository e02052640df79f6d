/* Maps generated machine code into executable pages. */
#include "runtime/cpu/jit.h"

#include <string.h>
#include <sys/mman.h>

jit_function *jit_find(const struct jit *jit, const char *key) {
    int index = table_find(&jit->keys, key);
    jit_function *function = NULL;

    if (index >= 0)
        memcpy(&function, &jit->mappings.items[index].start, sizeof function);
    return function;
}

jit_function *jit_add(struct jit *jit, const char *key, const void *code, size_t bytes) {
    /* The list grows first, since running out of memory must not lose a mapping. */
    APPEND(&jit->arena, &jit->mappings, (struct jit_mapping){0});
    void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        arena_exhausted();

    jit->mappings.items[jit->mappings.count - 1] = (struct jit_mapping){start, bytes};
    memcpy(start, code, bytes);
    if (mprotect(start, bytes, PROT_READ | PROT_EXEC) != 0) {
        jit->was_refused = true;
        return NULL;
    }

    table_set(&jit->arena, &jit->keys, arena_string(&jit->arena, key, strlen(key)),
              jit->mappings.count - 1);
    return jit_find(jit, key);
}

void jit_release(struct jit *jit) {
    for (int i = 0; i < jit->mappings.count; i++) {
        if (jit->mappings.items[i].start)
            munmap(jit->mappings.items[i].start, jit->mappings.items[i].bytes);
    }
    arena_release(&jit->arena);
}
