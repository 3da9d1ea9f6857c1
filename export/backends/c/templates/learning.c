/* Learning on the device. A fixed whitening turns a sample's features into a point, and a class is the mean
 * of its points. A learnt class wins where it is nearer than every trained one. Among the trained classes,
 * the trained classifier still decides.
 */
#include "network.h"

#if NMCIL_LEARNS

#define LARGEST_MARGIN 0x3FFFFFFF /* no trained logit is larger, so the two add up within 32 bits */
#define FNV_PRIME 16777619u
#define LARGEST_CAPACITY 1024 /* that a saved table is tried for */
#define CLASS_BYTES ((uint32_t)sizeof((nmcil_learnt *)0)->classes[0])
#define TABLE_BYTES(classes) (8u + (uint32_t)(classes) * CLASS_BYTES)

static const int32_t *point_of(nmcil_state *state)
{
    uint8_t *const memory = (uint8_t *)state->memory;
    int32_t *const point = nmcil_words(memory, nmcil_the_space.whitening->output.place);
    int32_t i;
    nmcil_run_layer(nmcil_the_space.whitening, memory);
    for (i = 0; state->steps != NMCIL_STEPS && i < NMCIL_DIMENSIONS; ++i)
        point[i] = point[i] * NMCIL_STEPS / state->steps;
    return point;
}

NMCIL_INLINE int64_t square(int32_t value)
{
    return (int64_t)value * value;
}

void nmcil_rate_learnt(nmcil_state *state, const nmcil_learnt *learnt, int32_t largest, nmcil_result *result)
{
    const int32_t *const point = point_of(state);
    const int16_t *prototype = nmcil_the_space.prototypes;
    int64_t nearest = INT64_MAX, distance;
    int32_t each, i;
    for (each = 0; each < NMCIL_CLASSES; ++each, prototype += NMCIL_DIMENSIONS) {
        for (distance = 0, i = 0; i < NMCIL_DIMENSIONS; ++i) distance += square(point[i] - prototype[i]);
        if (distance < nearest) nearest = distance;
    }
    for (each = 0; each < learnt->count; ++each) {
        const int32_t *const sums = learnt->classes[each].sums, samples = learnt->classes[each].samples;
        int64_t margin;
        for (distance = 0, i = 0; i < NMCIL_DIMENSIONS; ++i) distance += square(point[i] - sums[i] / samples);
        margin = (nearest - distance) >> nmcil_the_space.shift;
        margin = margin < -LARGEST_MARGIN  ? -LARGEST_MARGIN
                 : margin > LARGEST_MARGIN ? LARGEST_MARGIN
                                           : margin;
        result->totals[result->classes++] = largest + (int32_t)margin;
    }
}

/* The checksum is FNV-1a of all that follows it in the table, started from the network's id. */
static uint32_t hashed(uint32_t hash, const uint8_t *bytes, uint32_t from, uint32_t to)
{
    for (; from < to; ++from) hash = (hash ^ bytes[from]) * FNV_PRIME;
    return hash;
}

static void seal(nmcil_learnt *learnt)
{
    learnt->checksum = hashed(nmcil_the_space.id, (const uint8_t *)learnt, sizeof(uint32_t), sizeof *learnt);
}

static void copy(void *to, const void *from, uint32_t size)
{
    while (size--) ((uint8_t *)to)[size] = ((const uint8_t *)from)[size];
}

static int same(const char *a, const char *b)
{
    while (*a && *a == *b) ++a, ++b;
    return *a == *b;
}

nmcil_status nmcil_learn(nmcil_state *state, nmcil_learnt *learnt, const char *name,
                         const nmcil_input *samples, int32_t count)
{
    uint32_t length = 0;
    int32_t slot = 0, i;
    while (length < NMCIL_NAME_SIZE && name[length]) ++length;
    if (length == 0 || length == NMCIL_NAME_SIZE) return NMCIL_BAD_NAME;
    for (i = 0; i < NMCIL_CLASSES; ++i)
        if (same(name, nmcil_the_network.class_names[i])) return NMCIL_BAD_NAME;
    while (slot < learnt->count && !same(name, learnt->classes[slot].name)) ++slot;
    if (slot == NMCIL_MAX_LEARNT) return NMCIL_FULL;
    if (count < 1 || count > NMCIL_MAX_SAMPLES - learnt->classes[slot].samples) return NMCIL_BAD_COUNT;

    for (; count > 0; --count, samples += NMCIL_SAMPLE_SIZE) {
        const int32_t *point;
        nmcil_run_sample(state, samples);
        point = point_of(state);
        for (i = 0; i < NMCIL_DIMENSIONS; ++i) learnt->classes[slot].sums[i] += point[i];
        ++learnt->classes[slot].samples;
    }
    if (slot == learnt->count) copy(learnt->classes[learnt->count++].name, name, length + 1);
    seal(learnt);
    return NMCIL_OK;
}

/* A table does not state its capacity, so each is tried. The room beyond our own is empty, and is not read. */
static int is_whole(const uint8_t *saved, int32_t count)
{
    uint32_t expected, hash, empty_class = 1, i;
    int32_t capacity = count;
    copy(&expected, saved, sizeof expected);
    hash = hashed(nmcil_the_space.id, saved, sizeof expected, TABLE_BYTES(count));
    for (; hash != expected && capacity < NMCIL_MAX_LEARNT; ++capacity)
        hash = hashed(hash, saved, TABLE_BYTES(capacity), TABLE_BYTES(capacity + 1));
    for (i = 0; i < CLASS_BYTES; ++i) empty_class *= FNV_PRIME;
    for (; hash != expected && capacity < LARGEST_CAPACITY; ++capacity) hash *= empty_class;
    return hash == expected;
}

nmcil_status nmcil_restore(nmcil_learnt *learnt, const void *saved)
{
    const uint8_t *const bytes = (const uint8_t *)saved;
    int32_t count;
    uint32_t i;
    copy(&count, bytes + sizeof(uint32_t), sizeof count);
    if (count < 1 || (count > NMCIL_MAX_LEARNT && count > LARGEST_CAPACITY)) return NMCIL_NOT_SAVED;
    /* If there really are more classes than fit, the last one that fits has a name. */
    if (count > NMCIL_MAX_LEARNT) return bytes[TABLE_BYTES(NMCIL_MAX_LEARNT - 1)] ? NMCIL_FULL : NMCIL_NOT_SAVED;
    if (!is_whole(bytes, count)) return NMCIL_NOT_SAVED;
    for (i = 0; i < sizeof *learnt; ++i) ((uint8_t *)learnt)[i] = i < TABLE_BYTES(count) ? bytes[i] : 0;
    seal(learnt);
    return NMCIL_OK;
}

#endif
