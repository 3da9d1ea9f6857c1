/* Keeps a table in flash, so that a loss of power at any moment leaves the old one or the new one.
 *
 * The flash has two halves, and a save never touches the one in use. A half holds a label, the label again,
 * and the rows. They are written in the opposite order, so the second label vouches for the rows, and the
 * first for the second. That is needed since a word whose writing was cut off may read well today and badly
 * tomorrow.
 */
#include "classes.h"

#define BLOCK 32u         /* the bytes that are programmed at a time */
#define ROWS (2 * BLOCK)  /* where they start */
#define MAGIC 0x6C636D6Eu /* "nmcl" */

typedef struct {
    uint32_t magic, sequence, id, size, unused[3];
    uint32_t crc; /* of the fields above, and of the rows */
} label;

typedef struct {
    enum { BROKEN, WRITTEN, CONFIRMED } state;
    uint32_t start;
    label label;
} half;

/* CRC-32, as in zlib. */
static uint32_t crc_of(uint32_t crc, const void *bytes, uint32_t size)
{
    uint32_t i, bit;
    for (crc = ~crc, i = 0; i < size; ++i)
        for (crc ^= ((const uint8_t *)bytes)[i], bit = 0; bit < 8; ++bit)
            crc = crc >> 1 ^ (crc & 1) * 0xEDB88320u;
    return ~crc;
}

static uint32_t label_crc(const label *fields)
{
    return crc_of(0, fields, BLOCK - sizeof fields->crc);
}

/* Of the block at `at`, among `size` bytes. */
static uint32_t block_bytes(uint32_t at, uint32_t size)
{
    return size - at < BLOCK ? size - at : BLOCK;
}

/* 0 for a flash that cannot be used. */
static uint32_t half_bytes(const nmcil_flash *flash)
{
    const uint32_t page = flash->page_bytes;
    const uint32_t size =
        page && page % BLOCK == 0 && flash->start % page == 0 ? flash->size / 2 / page * page : 0;
    return size < ROWS ? 0 : size;
}

static void inspect(const nmcil_flash *flash, uint32_t start, half *found)
{
    const label *const fields = &found->label;
    label block;
    uint32_t crc, at;
    found->state = BROKEN, found->start = start;
    if (flash->read(start + BLOCK, &found->label, BLOCK)) return;
    if (fields->magic != MAGIC || fields->size > half_bytes(flash) - ROWS) return;
    for (crc = label_crc(fields), at = 0; at < fields->size; at += BLOCK) {
        if (flash->read(start + ROWS + at, &block, BLOCK)) return;
        crc = crc_of(crc, &block, block_bytes(at, fields->size));
    }
    if (crc != fields->crc) return;
    found->state = WRITTEN;
    if (!flash->read(start, &block, BLOCK) && block.crc == crc && label_crc(&block) == label_crc(fields))
        found->state = CONFIRMED;
}

/* Gives the number of the half in use. With no save yet it is the first, where a plain copy of a table may
 * lie. */
static int in_use(const nmcil_flash *flash, half *halves)
{
    inspect(flash, flash->start, &halves[0]);
    inspect(flash, flash->start + half_bytes(flash), &halves[1]);
    if (halves[0].state != halves[1].state) return halves[1].state > halves[0].state;
    return halves[0].state != BROKEN && halves[1].label.sequence > halves[0].label.sequence;
}

/* Gives 0 on success, as the flash's own functions do. */
static int write_half(const nmcil_flash *flash, half *spare, const label *fields, const uint8_t *rows)
{
    const uint32_t start = spare->start;
    uint32_t block[BLOCK / 4], at;
    for (at = 0; at < ROWS + fields->size; at += flash->page_bytes)
        if (flash->erase(start + at)) return 1;
    for (at = 0; at < fields->size; at += BLOCK) {
        nmcil_copy(block, 0, BLOCK);
        nmcil_copy(block, rows + at, block_bytes(at, fields->size));
        if (flash->program(start + ROWS + at, block, BLOCK)) return 1;
    }
    if (flash->program(start + BLOCK, fields, BLOCK) || flash->program(start, fields, BLOCK)) return 1;
    inspect(flash, start, spare); /* worn flash may fail without saying so */
    return spare->state != CONFIRMED || spare->label.crc != fields->crc;
}

nmcil_status nmcil_save_table(const nmcil_learnt *learnt, const nmcil_flash *flash)
{
    half halves[2];
    label fields;
    int used;
    nmcil_copy(&fields, 0, sizeof fields);
    fields.magic = MAGIC, fields.id = nmcil_the_space.id;
    fields.size = (uint32_t)learnt->count * sizeof(nmcil_class);
    if (!half_bytes(flash)) return NMCIL_FLASH_FAILED;
    if (ROWS + fields.size > half_bytes(flash)) return NMCIL_FULL;
    used = in_use(flash, halves);
    fields.sequence = halves[used].state == BROKEN ? 0 : halves[used].label.sequence + 1;
    fields.crc = crc_of(label_crc(&fields), learnt->classes, fields.size);
    if (write_half(flash, &halves[!used], &fields, (const uint8_t *)learnt->classes))
        return NMCIL_FLASH_FAILED;
    return NMCIL_OK;
}

nmcil_status nmcil_load_table(nmcil_learnt *learnt, const nmcil_flash *flash)
{
    half halves[2];
    const half *used;
    uint32_t size;
    int whole;
    if (!half_bytes(flash)) return NMCIL_FLASH_FAILED;
    used = &halves[in_use(flash, halves)];
    if (used->state == BROKEN || used->label.id != nmcil_the_space.id) return NMCIL_NOT_SAVED;
    if ((size = used->label.size) > sizeof learnt->classes) return NMCIL_FULL;
    whole = (!size || !flash->read(used->start + ROWS, learnt->classes, size)) &&
            crc_of(label_crc(&used->label), learnt->classes, size) == used->label.crc;
    learnt->count = whole ? (int32_t)(size / sizeof(nmcil_class)) : 0;
    nmcil_seal(learnt);
    return whole ? NMCIL_OK : NMCIL_FLASH_FAILED;
}
