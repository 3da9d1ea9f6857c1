/* A wearable that hears words and follows motion at once. On a word, it learns what its wearer does next. */
#include "board.h"
#include "body.h"
#include "ears.h"

static const body_flash flash = {0, FLASH_BYTES, PAGE_BYTES, read_flash, program_flash, erase_flash};
static ears_listener ears;
static body_listener body;

static void heard(const ears_detection *word)
{
    print_line("Heard", word->name);
    if (same(word->name, "remember this")) body_teach(&body, "my exercise", 10);
}

static void begun(const body_detection *activity) { print_line("Doing", activity->name); }

int main(void)
{
    int16_t pcm[EARS_RATE / BODY_RATE];
    int32_t row[BODY_CHANNELS];
    ears_listen(&ears, 0, heard);
    body_listen(&body, &flash, 0);
    body.on_start = begun;
    while (read_microphone(pcm, EARS_RATE / BODY_RATE) && read_sensors(row, BODY_CHANNELS))
        ears_push(&ears, pcm, EARS_RATE / BODY_RATE), body_push(&body, row, BODY_CHANNELS);
    return 0;
}
