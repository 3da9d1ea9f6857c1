/* Firmware that knows the digits 0 to 7, learns 8 and 9 from ten pictures each, and keeps them in flash. */
#include "board.h"
#include "nmcil.h"
#include "samples.h"

static const nmcil_flash flash = {0, FLASH_BYTES, PAGE_BYTES, read_flash, program_flash, erase_flash};
static nmcil_state state;
static nmcil_learnt learnt, restored;

static void test(const char *when, const nmcil_learnt *classes)
{
    nmcil_result result;
    uint32_t right = 0, i;
    for (i = 0; i < sizeof digits; ++i) {
        nmcil_predict(&state, classes, pictures + i * NMCIL_SAMPLE_SIZE, &result);
        right += result.name[0] == '0' + digits[i];
    }
    print(when);
    print_number(right);
    print(" of ");
    print_number(sizeof digits);
    print(" right\n");
}

static void check(nmcil_status status)
{
    if (status == NMCIL_OK) return;
    print("Refused, with status ");
    print_number(status);
    print("\n");
    restart();
}

int main(void)
{
    test("As trained:             ", &learnt);

    check(nmcil_learn(&state, &learnt, "8", eights, sizeof eights / NMCIL_SAMPLE_SIZE));
    check(nmcil_learn(&state, &learnt, "9", nines, sizeof nines / NMCIL_SAMPLE_SIZE));
    test("After learning 8 and 9: ", &learnt);

    check(nmcil_save_table(&learnt, &flash));
    check(nmcil_load_table(&restored, &flash));
    test("Restored from flash:    ", &restored);
    return 0;
}
