#include "support.h"
#include "wire/msgpack.h"

enum { DEEPEST = 8 };

void fail(const char *file, int line, const char *condition) {
    (void)fprintf(stderr, "%s:%d: failed: %s\n", file, line, condition);
    abort();
}

bool same(slice left, slice right) {
    return left.size == right.size && (!left.size || !memcmp(left.data, right.data, left.size));
}

blob pattern(size_t size) {
    blob made = blob_new(size);
    for (size_t i = 0; i < size; i++) made.data[i] = (char)(i % 251 + i / 65521);
    return made;
}

unsigned choose(slice *choices) {
    if (!choices->size) return 0;
    choices->size--;
    return (unsigned char)*choices->data++;
}

static int64_t choose_number(slice *choices) {
    static const int64_t EDGES[] = {-1,        -2,        INT32_MAX, INT32_MAX - 1,
                                    INT64_MAX, INT64_MIN, 64,        1000};
    unsigned choice = choose(choices);
    return choice < 248 ? choice % 8 : EDGES[choice - 248];
}

static const wire_type *choose_member(slice *choices, const wire_type *family) {
    for (unsigned tag = choose(choices);; tag++) {
        const wire_type *found = WIRE_MESSAGES[tag % WIRE_TAGS];
        if (found && found->inner == family) return found;
    }
}

static void compose_at(slice *choices, const wire_type *type, buffer *into, int depth) {
    size_t count;
    switch (type->kind) {
    case WIRE_INT:
    case WIRE_FLOAT:
        wire_put_int(into, choose_number(choices));
        break;
    case WIRE_BOOL:
        buffer_append(into, &(char){(char)(PACK_FALSE + choose(choices) % 2)}, 1);
        break;
    case WIRE_STR:
    case WIRE_BYTES:
        count = choose(choices) % 48;
        buffer_append(into, &(char){(char)(type->kind == WIRE_STR ? PACK_STR8 : PACK_BYTES8)}, 1);
        buffer_append(into, &(char){(char)count}, 1);
        while (count--) buffer_append(into, &(char){(char)choose(choices)}, 1);
        break;
    case WIRE_OPTIONAL:
        if (depth < DEEPEST && choose(choices) % 2)
            compose_at(choices, type->inner, into, depth + 1);
        else
            buffer_append(into, &(char){(char)PACK_NIL}, 1);
        break;
    case WIRE_LIST:
        count = depth < DEEPEST ? choose(choices) % 4 : 0;
        wire_put_array(into, count);
        while (count--) compose_at(choices, type->inner, into, depth + 1);
        break;
    case WIRE_RECORD:
        wire_put_array(into, type->count + !!type->tag);
        if (type->tag) wire_put_int(into, type->tag);
        for (size_t i = 0; i < type->count; i++)
            compose_at(choices, type->fields[i].type, into, depth + 1);
        break;
    case WIRE_FAMILY:
        /* A notice can hold another. With no choices left, the first member ends that. */
        type = choose_member(depth < DEEPEST ? choices : &(slice){0}, type);
        compose_at(choices, type, into, depth);
        break;
    }
}

void compose(slice *choices, const wire_type *type, buffer *into) {
    compose_at(choices, type, into, 0);
}

void compose_letter(slice *choices, const wire_type *type, buffer *into) {
    size_t start = into->size;
    uint32_t size = 0;
    buffer_append(into, &size, sizeof size);
    compose(choices, type, into);
    size = (uint32_t)(into->size - start - sizeof size);
    memcpy(into->data + start, &size, sizeof size);
    if (choose(choices) < 224) return;
    size_t place = start + choose(choices) % (into->size - start);
    into->data[place] = (char)choose(choices);
}
