/* The network on a host. It reads raw samples from standard input until that ends, and prints a line for
 * each: the class's index, then the logits. Firmware leaves this file out.
 *
 *     --learn FILE   first adds one class from the raw samples in FILE; it may be repeated
 *     --steps N      takes N frames as a sample
 *     --clip N       takes N values of PCM as a sample, and not SOUND_CLIP_SAMPLES; the last may have fewer
 *     --known        prints 1 or 0 after the index: whether the input is like any class at all
 */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#endif

#include "nmcil.h"

static nmcil_state state;
static long steps, clip; /* 0 unless they are given */

#if NMCIL_LEARNS
static nmcil_learnt table, *const learnt = &table;
#else
static nmcil_learnt *const learnt = 0;
#endif

static void fail(const char *subject, const char *problem)
{
    fprintf(stderr, "predict: %s %s\n", subject, problem);
    exit(2);
}

/* Gives 0 at the end of the file. */
static int read_whole(void *bytes, size_t size, FILE *file, const char *name)
{
    const size_t got = fread(bytes, 1, size, file);
    if (ferror(file)) fail(name, "cannot be read.");
    if (got != 0 && got != size) fail(name, "ends in the middle of a sample. nmcil.h gives a sample's size.");
    return got != 0;
}

#if NMCIL_SOUND
static nmcil_input sample[NMCIL_SAMPLE_SIZE];

static int read_sample(FILE *file, const char *name)
{
    static sound_state sound;
    int16_t value;
    long count = 0;
    sound_start(&sound);
    for (; count < (clip ? clip : SOUND_CLIP_SAMPLES) && read_whole(&value, sizeof value, file, name);
         ++count)
        sound_push(&sound, &value, 1);
    if (!count) return 0;
    sound_finish(&sound, sample);
    return 1;
}
#elif NMCIL_WHOLE_SAMPLES
static nmcil_input sample[NMCIL_SAMPLE_SIZE];

static int read_sample(FILE *file, const char *name)
{
    return read_whole(sample, sizeof sample, file, name);
}
#endif

static void learn(const char *path)
{
#if NMCIL_LEARNS
    FILE *const file = fopen(path, "rb");
    const int32_t before = table.count;
    char name[NMCIL_NAME_SIZE];
    if (!file) fail(path, "cannot be opened.");
    sprintf(name, "learnt class %d", (int)before + 1);
    while (read_sample(file, path)) {
        const nmcil_status status = nmcil_learn(&state, learnt, name, sample, 1);
        if (status == NMCIL_FULL)
            fail(path, "finds the class table full. Build with a larger NMCIL_MAX_LEARNT.");
        if (status == NMCIL_BAD_NAME) fail(name, "is the name of a trained class.");
        if (status == NMCIL_BAD_COUNT) fail(path, "has more than NMCIL_MAX_SAMPLES samples.");
    }
    if (table.count == before) fail(path, "holds no sample.");
    fclose(file);
#else
    fail(path, "cannot be learnt: this network was exported without samples of its classes, or has no"
               " features to learn from.");
#endif
}

/* Gives 0 at the end of the input. */
static int predict(nmcil_result *result)
{
#if NMCIL_STREAMING && !NMCIL_SOUND
    static nmcil_input frame[NMCIL_FRAME_SIZE];
    if (steps) {
        nmcil_reset(&state);
        while (state.steps < steps && read_whole(frame, sizeof frame, stdin, "the input"))
            nmcil_step(&state, frame);
        if (state.steps && state.steps < steps)
            fail("the input", "ends in the middle of a sample. Check --steps.");
        return nmcil_read(&state, learnt, result) == NMCIL_OK;
    }
#endif
    if (steps) fail("--steps", "is only for networks that take a frame a step.");
#if NMCIL_WHOLE_SAMPLES
    if (!read_sample(stdin, "the input")) return 0;
    nmcil_predict(&state, learnt, sample, result);
#else
    fail("--steps", "is needed: this network does not say how many frames make a sample.");
#endif
    return 1;
}

/* total * 2^NMCIL_LOGIT_EXPONENT / over by long division, to the end or to 18 digits that count. */
static void print_logit(int32_t total, int32_t over)
{
    const uint64_t divisor = (uint64_t)over << -NMCIL_LOGIT_EXPONENT;
    const uint32_t size = total < 0 ? 0u - (uint32_t)total : (uint32_t)total;
    uint64_t rest = size % divisor;
    int digits = size >= divisor;
    printf(" %s%lu%s", total < 0 ? "-" : "", (unsigned long)(size / divisor), rest ? "." : "");
    for (; rest && digits < 18; rest %= divisor) {
        rest *= 10;
        digits += digits || rest >= divisor;
        putchar('0' + (int)(rest / divisor));
    }
}

static long number(const char *option, const char *text, long most)
{
    char *end;
    const long value = strtol(text, &end, 10);
    if (*end || value < 1) fail(option, "takes a whole number above 0.");
    if (value > most) fail(option, "is more than this network takes. See nmcil.h.");
    return value;
}

int main(int count, char **arguments)
{
    nmcil_result result;
    int known = 0, i;
#ifdef _WIN32 /* as text, the input would lose carriage returns and end at the first byte 26 */
    _setmode(0, _O_BINARY);
#endif
    for (i = 1; i < count; ++i) {
        const char *const option = arguments[i];
        if (!strcmp(option, "--known"))
            known = 1;
        else if (!strcmp(option, "--steps") && ++i < count)
            steps = number(option, arguments[i], NMCIL_STEPS);
        else if (!strcmp(option, "--clip") && ++i < count)
            clip = number(option, arguments[i], NMCIL_SOUND ? LONG_MAX : 0);
        else if (strcmp(option, "--learn") || ++i == count)
            fail(option,
                 "is not understood. Use: predict [--learn FILE]... [--steps N] [--clip N] [--known]");
    }
    for (i = 1; i < count; ++i)
        if (!strcmp(arguments[i], "--learn")) learn(arguments[++i]);
    while (predict(&result)) {
        printf("%d", (int)result.index);
        if (known) printf(" %d", (int)result.known);
        for (i = 0; i < result.classes; ++i) print_logit(result.totals[i], result.steps);
        putchar('\n');
        fflush(stdout);
    }
    return 0;
}
