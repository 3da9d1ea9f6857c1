/* Listens to a stream on an emulated board, and counts the instructions.
 *
 * The sensitivity comes first. A command with a name teaches, and any other counts the values that follow it.
 * The answers are four numbers for each detection, and then each stage's ticks in 64 bits.
 */
#include "harness.h"

#define PIECE (NMCIL_CHANNELS > 1 ? NMCIL_CHANNELS : 160) /* a row, or some audio */

static nmcil_listener listener;
static uint64_t ticks[2 + STAGES];
static uint32_t last;

void trace(int stage)
{
    const uint32_t now = TIMER->value;
    ticks[2 + stage] += last - now;
    last = TIMER->value;
}

static void detected(const nmcil_detection *found)
{
    const int32_t numbers[4] = {found->index, (int32_t)found->start, (int32_t)found->end, found->familiarity};
    give(numbers, sizeof numbers);
}

static void push(uint32_t left)
{
    static nmcil_value piece[PIECE];
    uint32_t count;
    for (; left; left -= count) {
        count = left < PIECE ? left : PIECE;
        take(piece, count * sizeof *piece);
        last = TIMER->value;
        nmcil_push(&listener, piece, count);
        trace(-2);
    }
}

static void work(void)
{
    command next;
    nmcil_listen(&listener, 0, detected);
    take(&listener.sensitivity, sizeof listener.sensitivity);
    while (take(&next, sizeof next)) {
        if (!next.name[0]) push((uint32_t)next.count);
#if NMCIL_LEARNS
        else if (nmcil_teach(&listener, next.name, next.count) != NMCIL_OK)
            fault();
#endif
    }
    nmcil_finish(&listener);
    give(ticks, sizeof ticks);
#if NMCIL_LEARNS
    give_with_size(&listener.learnt, sizeof listener.learnt);
#else
    give_with_size(ticks, 0);
#endif
}
