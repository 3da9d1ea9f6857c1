/* A table as plain bytes: its checksum, and the way back from a copy. */
#include "classes.h"

#define FNV_PRIME 16777619u
#define LARGEST_CAPACITY 1024 /* that a saved table is tried for */
#define HEAD_BYTES 8u         /* the checksum and the count */

/* The checksum is FNV-1a of all that follows it in the table, started from the backbone's id. */
static uint32_t hashed(uint32_t hash, const uint8_t *bytes, uint32_t size)
{
    while (size--) hash = (hash ^ *bytes++) * FNV_PRIME;
    return hash;
}

void nmcil_seal(nmcil_learnt *learnt)
{
    const uint32_t unused = (uint32_t)(NMCIL_MAX_LEARNT - learnt->count) * sizeof(nmcil_class);
    nmcil_copy(learnt->classes + learnt->count, 0, unused);
    learnt->checksum =
        learnt->count ? hashed(nmcil_the_space.id, (uint8_t *)learnt + 4, sizeof *learnt - 4) : 0;
}

/* A table does not state its capacity, so each is tried. The rows beyond our own room are empty, and not
 * read. */
static nmcil_status check(const uint8_t *saved, int32_t count, uint32_t id, uint32_t row_bytes)
{
    const uint8_t *const rows = saved + HEAD_BYTES;
    const int32_t room =
        nmcil_clip((int32_t)((sizeof(nmcil_learnt) - HEAD_BYTES) / row_bytes), 0, NMCIL_MAX_LEARNT);
    uint32_t expected, hash, empty_row = 1, i;
    int32_t capacity = count;
    if (count < 1 || (count > room && (count > LARGEST_CAPACITY || !room))) return NMCIL_NOT_SAVED;
    /* If there really are more classes than fit, the last one that fits has a name. */
    if (count > room) return rows[(uint32_t)(room - 1) * row_bytes] ? NMCIL_FULL : NMCIL_NOT_SAVED;
    nmcil_copy(&expected, saved, sizeof expected);
    hash = hashed(id, saved + 4, 4 + (uint32_t)count * row_bytes);
    for (; hash != expected && capacity < room; ++capacity)
        hash = hashed(hash, rows + (uint32_t)capacity * row_bytes, row_bytes);
    for (i = 0; i < row_bytes; ++i) empty_row *= FNV_PRIME;
    for (; hash != expected && capacity < LARGEST_CAPACITY; ++capacity) hash *= empty_row;
    return hash == expected ? NMCIL_OK : NMCIL_NOT_SAVED;
}

#ifdef NMCIL_OLD_DIMENSIONS
typedef struct {
    char name[NMCIL_NAME_SIZE];
    int32_t samples;
    int32_t sums[NMCIL_OLD_DIMENSIONS];
} old_class;

/* The old sums give the class's direction, but not how alike its samples were. They are taken to be typical.
 */
static void migrate(nmcil_class *row, const uint8_t *saved)
{
    old_class old;
    int32_t length, i;
    nmcil_copy(&old, saved, sizeof old);
    nmcil_copy(row->name, old.name, sizeof old.name);
    nmcil_project(&nmcil_old_projection, old.sums, row->samples = old.samples, row->sums);
    length = nmcil_mean_length(nmcil_the_space.typical, old.samples);
    for (i = 0; i < NMCIL_DIMENSIONS; ++i) row->sums[i] = row->sums[i] * length / NMCIL_ONE * old.samples;
}

static nmcil_status restore_old(nmcil_learnt *learnt, const uint8_t *saved, int32_t count)
{
    const nmcil_status status = check(saved, count, nmcil_old_id, sizeof(old_class));
    int32_t i;
    for (i = 0; status == NMCIL_OK && i < count; ++i) {
        /* In this order, `saved` may be the table itself. */
        const int32_t row = NMCIL_OLD_DIMENSIONS < NMCIL_DIMENSIONS ? count - 1 - i : i;
        migrate(&learnt->classes[row], saved + HEAD_BYTES + (uint32_t)row * sizeof(old_class));
    }
    return status;
}
#endif

nmcil_status nmcil_restore(nmcil_learnt *learnt, const void *saved)
{
    const uint8_t *const bytes = (const uint8_t *)saved;
    nmcil_status status;
    int32_t count;
    nmcil_copy(&count, bytes + 4, sizeof count);
    status = check(bytes, count, nmcil_the_space.id, sizeof(nmcil_class));
    if (status == NMCIL_OK)
        nmcil_copy(learnt->classes, bytes + HEAD_BYTES, (uint32_t)count * sizeof(nmcil_class));
#ifdef NMCIL_OLD_DIMENSIONS
    if (status != NMCIL_OK) status = restore_old(learnt, bytes, count);
#endif
    if (status != NMCIL_OK) return status;
    learnt->count = count;
    nmcil_seal(learnt);
    return NMCIL_OK;
}
