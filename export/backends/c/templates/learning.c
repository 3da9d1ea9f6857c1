/* The table of classes that were learnt on the device. A row with the name of one of the network's own
 * classes starts as a copy of that class and stands in for it, so nothing counts twice once a run has taken
 * the table over.
 */
#include "classes.h"

static int same(const char *a, const char *b)
{
    while (*a && *a == *b) ++a, ++b;
    return *a == *b;
}

/* NMCIL_CLASSES if the network has no class of that name. */
static int32_t own_class(const char *name)
{
    int32_t index = 0;
    while (index < NMCIL_CLASSES && !same(name, nmcil_class_names[index])) ++index;
    return index;
}

/* The first free row if none has that name. */
static int32_t row_named(const nmcil_learnt *learnt, const char *name)
{
    int32_t row = 0;
    while (row < learnt->count && !same(name, learnt->classes[row].name)) ++row;
    return row;
}

/* With its closing zero. */
static uint32_t name_bytes(const char *name)
{
    uint32_t length = 0;
    while (length < NMCIL_NAME_SIZE && name[length]) ++length;
    return length + 1;
}

/* What is known of a class so far, if anything. */
static const nmcil_class *so_far(const nmcil_learnt *learnt, const char *name)
{
    const int32_t row = row_named(learnt, name);
#if NMCIL_TRAINED < NMCIL_CLASSES
    const int32_t index = own_class(name);
    if (row == learnt->count && index < NMCIL_CLASSES) return &nmcil_rows[index - NMCIL_TRAINED];
#endif
    return row < learnt->count ? &learnt->classes[row] : 0;
}

int32_t nmcil_index_of(const nmcil_class *learnt, int32_t *classes)
{
    const int32_t index = own_class(learnt->name);
    return index >= NMCIL_TRAINED && index < NMCIL_CLASSES ? index : (*classes)++;
}

const nmcil_class *nmcil_row_of(const nmcil_learnt *learnt, int32_t index)
{
    int32_t classes = NMCIL_CLASSES, row;
    for (row = 0; learnt && row < learnt->count; ++row)
        if (nmcil_index_of(&learnt->classes[row], &classes) == index) return &learnt->classes[row];
    return 0;
}

int32_t nmcil_index_named(const nmcil_learnt *learnt, const char *name)
{
    int32_t index = NMCIL_CLASSES + learnt->count;
    while (index--) {
        const char *const each = nmcil_class_name(learnt, index);
        if (each && same(each, name)) break;
    }
    return index;
}

nmcil_status nmcil_can_learn(const nmcil_learnt *learnt, const char *name, int32_t count)
{
    const nmcil_class *before;
    if (!name[0] || name_bytes(name) > NMCIL_NAME_SIZE || own_class(name) < NMCIL_TRAINED)
        return NMCIL_BAD_NAME;
    if (row_named(learnt, name) == NMCIL_MAX_LEARNT) return NMCIL_FULL;
    before = so_far(learnt, name);
    return count < 1 || count > NMCIL_MAX_SAMPLES - (before ? before->samples : 0) ? NMCIL_BAD_COUNT
                                                                                   : NMCIL_OK;
}

void nmcil_add_sample(nmcil_learnt *learnt, const char *name, const int32_t *features, int32_t steps)
{
    nmcil_class *const row = &learnt->classes[row_named(learnt, name)];
    int32_t point[NMCIL_DIMENSIONS], i;
    if (row == &learnt->classes[learnt->count]) {
        nmcil_copy(row, so_far(learnt, name), sizeof *row);
        nmcil_copy(row->name, name, name_bytes(name));
        ++learnt->count;
    }
    nmcil_project(&nmcil_the_space.projection, features, steps, point);
    for (i = 0; i < NMCIL_DIMENSIONS; ++i) row->sums[i] += point[i];
    ++row->samples;
    nmcil_seal(learnt);
}

nmcil_status nmcil_learn(nmcil_state *state, nmcil_learnt *learnt, const char *name,
                         const nmcil_input *samples, int32_t count)
{
    const nmcil_status status = nmcil_can_learn(learnt, name, count);
    for (; status == NMCIL_OK && count > 0; --count, samples += NMCIL_SAMPLE_SIZE) {
        nmcil_run_sample(state, samples);
        nmcil_add_sample(learnt, name, state->memory + NMCIL_CLASSES, NMCIL_STEPS);
    }
    return status;
}

nmcil_status nmcil_forget(nmcil_learnt *learnt, const char *name)
{
    int32_t row = row_named(learnt, name);
    if (row == learnt->count) return NMCIL_BAD_NAME;
    for (--learnt->count; row < learnt->count; ++row)
        nmcil_copy(&learnt->classes[row], &learnt->classes[row + 1], sizeof(nmcil_class));
    nmcil_seal(learnt);
    return NMCIL_OK;
}
