/* Cuts the power at every word that a save programs or erases, on a model of NOR flash. */
#include <assert.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "nmcil.h"

enum { START = 0x8000, PAGE = 128, SIZE = 4 * PAGE, WORDS = SIZE / 4 };

/* What the cut leaves in the word at hand. A weak word reads well until the next cut. */
enum { UNTOUCHED, DONE, ZEROS, ANYTHING, UNREADABLE, WEAK, PAGE_OF_ANYTHING, ENDINGS };

static struct chip {
    uint32_t words[WORDS];
    char unreadable[WORDS], weak[WORDS];
} chip;

static jmp_buf power_off;
static int countdown, ending, backwards, worn;

static uint32_t anything(void)
{
    return (uint32_t)rand() << 16 ^ (uint32_t)rand();
}

static void write_word(uint32_t at, uint32_t value, int erasing)
{
    const uint32_t before = chip.words[at];
    uint32_t i;
    chip.words[at] = value | (worn && at % 32 == 20), chip.unreadable[at] = chip.weak[at] = 0;
    if (countdown-- != 0) return;
    for (i = 0; i < WORDS; ++i)
        if (chip.weak[i]) chip.words[i] = anything(), chip.weak[i] = 0;
    chip.words[at] = ending == UNTOUCHED  ? before
                     : ending == ZEROS    ? 0
                     : ending == ANYTHING ? anything()
                                          : value;
    chip.unreadable[at] = ending == UNREADABLE, chip.weak[at] = ending == WEAK;
    for (i = 0; ending == PAGE_OF_ANYTHING && erasing && i < PAGE / 4; ++i)
        if (rand() % 4 == 0) chip.words[at / (PAGE / 4) * (PAGE / 4) + i] = anything();
    longjmp(power_off, 1);
}

static int read_flash(uint32_t address, void *bytes, uint32_t size)
{
    assert(address >= START && address + size <= START + SIZE);
    memcpy(bytes, (char *)chip.words + (address - START), size);
    return memchr(chip.unreadable + (address - START) / 4, 1, size / 4) != 0;
}

static int program(uint32_t address, const void *bytes, uint32_t size)
{
    uint32_t i;
    assert(size == 32 && address % 32 == 0 && address >= START && address < START + SIZE);
    for (i = 0; i < 8; ++i) {
        const uint32_t word = backwards ? 7 - i : i, at = (address - START) / 4 + word;
        assert(chip.words[at] == 0xFFFFFFFFu);
        write_word(at, ((const uint32_t *)bytes)[word], 0);
    }
    return 0;
}

static int erase(uint32_t address)
{
    uint32_t i;
    assert(address % PAGE == 0 && address >= START && address < START + SIZE);
    for (i = 0; i < PAGE / 4; ++i)
        write_word((address - START) / 4 + (backwards ? PAGE / 4 - 1 - i : i), 0xFFFFFFFFu, 1);
    return 0;
}

static nmcil_flash flash = {START, SIZE, PAGE, read_flash, program, erase};
static nmcil_learnt tables[5]; /* of as many classes as their index, the last of which do not fit */

/* Gives whether the power lasted. */
static int save(int table, int words)
{
    countdown = words;
    if (setjmp(power_off)) return 0;
    assert(nmcil_save_table(&tables[table], &flash) == NMCIL_OK);
    return 1;
}

/* Which table comes back, or -1 for none. */
static int load(void)
{
    nmcil_learnt loaded = tables[4];
    const nmcil_status status = nmcil_load_table(&loaded, &flash);
    assert(status == NMCIL_OK || status == NMCIL_NOT_SAVED);
    assert(!memcmp(&loaded, &tables[status == NMCIL_OK ? loaded.count : 4], sizeof loaded));
    return status == NMCIL_OK ? loaded.count : -1;
}

/* A save of table 2 is cut off, and then one of table 0. */
static int cut_everywhere(int old)
{
    const struct chip before = chip;
    int first, second, loaded, whole = 0, cuts = 0;
    for (first = 0; !whole; ++first, ++cuts, chip = before) {
        struct chip between;
        whole = save(2, first), loaded = load(), between = chip;
        assert(loaded == 2 || (loaded == old && !whole));
        for (second = first % 11; !save(0, second); second += 11, chip = between) {
            const int now = load();
            assert(now == loaded || now == 0 || (ending == WEAK && now == old));
        }
        assert(load() == 0);
    }
    return cuts;
}

int main(void)
{
    static nmcil_state state;
    static nmcil_input sample[NMCIL_SAMPLE_SIZE];
    int i, cuts = 0;
    for (i = 1; i < 5; ++i) {
        tables[i] = tables[i - 1];
        memset(sample, i, sizeof sample);
        assert(nmcil_learn(&state, &tables[i], &"abcde"[i], sample, 1) == NMCIL_OK);
    }
    for (backwards = 0; backwards < 2; ++backwards)
        for (ending = 0; ending < ENDINGS; ++ending) {
            memset(&chip, 0, sizeof chip);
            memset(chip.words, backwards ? 0xFF : 0, SIZE);
            cuts += cut_everywhere(-1);
            save(3, -1);
            assert(!memcmp(chip.words, chip.words + 1, SIZE / 2 - 4)); /* the first half is as it was */
            save(1, -1);
            if (backwards) save(1, -1); /* so that the other half is in use */
            cuts += cut_everywhere(1);
        }

    countdown = -1, worn = 1;
    assert(nmcil_save_table(&tables[2], &flash) == NMCIL_FLASH_FAILED && load() == 1);
    assert(nmcil_save_table(&tables[4], &flash) == NMCIL_FULL && load() == 1);
    flash.size = PAGE;
    assert(nmcil_save_table(&tables[2], &flash) == NMCIL_FLASH_FAILED);
    flash.size = SIZE, worn = 0;

    /* Two dumps: after a whole save, and with a further one that lacks its last word. */
    printf("%d\n", cuts);
    save(3, -1), fwrite(chip.words, SIZE, 1, stdout);
    ending = UNTOUCHED, save(2, 2 * PAGE / 4 + 6 * 8 - 1), fwrite(chip.words, SIZE, 1, stdout);
    assert(load() == 3);
    return 0;
}
