/* The network on a host. It reads raw samples from standard input until that ends, and prints a line for
 * each: the class's index, then the logits. Firmware leaves this file out.
 *
 *     --learn FILE      first adds one class from the raw samples in FILE; it may be repeated
 *     --table FILE      starts from the classes in FILE, if it exists, and keeps new ones there
 *     --steps N         takes N frames as a sample
 *     --clip N          takes up to N values of PCM as a sample, and not SOUND_CLIP_SAMPLES
 *     --known           prints 1 or 0 after the index: whether the input is like any class at all
 *     --sensitivity P   from 0 to 100, in place of NMCIL_SENSITIVITY
 *     --listen          reads an unbroken stream of nmcil_value, and prints a line for each detection: the
 *                       class's index, its start and its end in seconds, and with --known its familiarity
 *     --teach AT NAME N calls nmcil_teach once AT values of the stream are read; it may be repeated, in order
 */
#ifndef ARDUINO /* which builds every file of a library */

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
static int known;

#if NMCIL_LISTENS
static nmcil_listener listener;
#endif

#if NMCIL_LEARNS && NMCIL_LISTENS
static nmcil_learnt *const learnt = &listener.learnt;
#elif NMCIL_LEARNS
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
enum { WAV_MARK_SIZE = 12 };

/* A WAV file may have any rate and channels, and would give no detections or wrong ones. */
static void refuse_wav(const void *start, const char *name)
{
    if (!memcmp(start, "RIFF", 4) && !memcmp((const char *)start + 8, "WAVE", 4))
        fail(name, "is a WAV file. Give bare PCM, at the rate that nmcil.h states.");
}

static nmcil_input sample[NMCIL_SAMPLE_SIZE];

static int read_sample(FILE *file, const char *name)
{
    static sound_state sound;
    int16_t value, start[WAV_MARK_SIZE / 2] = {0};
    long count = 0;
    sound_start(&sound);
    for (; count < (clip ? clip : SOUND_CLIP_SAMPLES) && read_whole(&value, sizeof value, file, name);
         ++count) {
        if (count < WAV_MARK_SIZE / 2) start[count] = value;
        sound_push(&sound, &value, 1);
    }
    if (!count) return 0;
    refuse_wav(start, name);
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

#if NMCIL_LEARNS
static void check(nmcil_status status, const char *subject)
{
    if (status == NMCIL_FULL)
        fail(subject, "finds the class table full. Build with a larger NMCIL_MAX_LEARNT.");
    if (status == NMCIL_BAD_NAME) fail(subject, "needs a name of 1 to 31 bytes that no trained class has.");
    if (status == NMCIL_BAD_COUNT) fail(subject, "has no sample, or more than NMCIL_MAX_SAMPLES.");
    if (status == NMCIL_NOT_SAVED) fail(subject, "holds no table of this backbone.");
}

static void learn(const char *path)
{
    FILE *const file = fopen(path, "rb");
    const int32_t before = learnt->count;
    char name[NMCIL_NAME_SIZE];
    const char *taken;
    int number = 0, i;
    if (!file) fail(path, "cannot be opened.");
    do {
        sprintf(name, "learnt class %d", ++number);
        for (i = 0; (taken = nmcil_class_name(learnt, i)) != 0 && strcmp(taken, name);) ++i;
    } while (taken);
    while (read_sample(file, path)) check(nmcil_learn(&state, learnt, name, sample, 1), path);
    if (learnt->count == before) fail(path, "holds no sample.");
    fclose(file);
}

static void read_table(const char *path, int is_needed)
{
    static nmcil_learnt saved;
    FILE *const file = fopen(path, "rb");
    if (!file && is_needed) fail(path, "cannot be opened.");
    if (!file) return;
    check(fread(&saved, 1, sizeof saved, file) ? nmcil_restore(learnt, &saved) : NMCIL_NOT_SAVED, path);
    fclose(file);
}

/* The old file stays whole until the new one is. */
static void write_table(const char *path)
{
    static char new_path[FILENAME_MAX + 8];
    FILE *file;
    sprintf(new_path, "%.*s.new", FILENAME_MAX, path);
    if (!learnt->count) return;
    if (!(file = fopen(new_path, "wb")) || !fwrite(learnt, sizeof *learnt, 1, file) || fclose(file))
        fail(path, "cannot be written.");
#ifdef _WIN32
    remove(path);
#endif
    if (rename(new_path, path)) fail(path, "cannot be written.");
}
#else
static void learn(const char *subject)
{
    fail(subject, "cannot be learnt: this network was exported without samples of its classes, or has no"
                  " features to learn from.");
}
#define read_table(path, is_needed) learn(path)
#define write_table learn
#endif

/* Gives 0 at the end of the input. */
static int predict(nmcil_result *result)
{
#if NMCIL_STREAMING && !NMCIL_SOUND
    static nmcil_input frame[NMCIL_FRAME_SIZE];
    if (steps) {
        long done = 0;
        nmcil_reset(&state);
        for (; done < steps && read_whole(frame, sizeof frame, stdin, "the input"); ++done)
            nmcil_step(&state, frame);
        if (done && done < steps) fail("the input", "ends in the middle of a sample. Check --steps.");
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

static long number(const char *option, const char *text, long least, long most)
{
    char *end;
    const long value = strtol(text, &end, 10);
    if (*end || end == text || value < least)
        fail(option, least ? "takes a whole number above 0." : "takes a whole number. See predict.c.");
    if (value > most) fail(option, "is more than this network takes. See nmcil.h.");
    return value;
}

#if NMCIL_LISTENS
static void print_seconds(int64_t step)
{
    const int64_t milliseconds = (step * NMCIL_STEP_NANOSECONDS + 500000) / 1000000;
    printf(" %ld.%03d", (long)(milliseconds / 1000), (int)(milliseconds % 1000));
}

static void print_detection(const nmcil_detection *found)
{
    printf("%d", (int)found->index);
    print_seconds(found->start), print_seconds(found->end);
    if (known) printf(" %d", (int)found->familiarity);
    putchar('\n');
    fflush(stdout);
}

/* Up to a position in the stream, or to its end if that is negative. Small pieces keep a live stream prompt.
 */
static void push_until(long position)
{
    static int64_t done;
    nmcil_value piece[NMCIL_CHANNELS > 1 ? NMCIL_CHANNELS : 32];
    size_t count = sizeof piece / sizeof *piece, bytes = 1;
    for (; bytes && (position < 0 || done < position); done += (int64_t)(bytes / sizeof *piece)) {
        if (position >= 0 && position - done < (int64_t)count) count = (size_t)(position - done);
        bytes = fread(piece, 1, count * sizeof *piece, stdin);
        if (ferror(stdin)) fail("the input", "cannot be read.");
#if NMCIL_SOUND
        if (!done && bytes >= WAV_MARK_SIZE) refuse_wav(piece, "the input");
#endif
        if (bytes % sizeof *piece || (!bytes && done % NMCIL_CHANNELS))
            fail("the input", "ends in the middle of a value or a row. nmcil.h gives the stream's form.");
        nmcil_push(&listener, piece, bytes / sizeof *piece);
    }
}

static void check_lesson(const nmcil_detection *taught)
{
    check(taught->listener->status, "--teach");
}

static void teach(char **words)
{
    const long count = number("--teach", words[2], 1, INT32_MAX);
    listener.on_taught = check_lesson;
    push_until(number("--teach", words[0], 0, LONG_MAX));
#if NMCIL_LEARNS
    check(nmcil_teach(&listener, words[1], (int32_t)count), "--teach");
#else
    (void)count, learn(words[1]);
#endif
}
#endif

/* How many arguments an option takes. */
static int arguments_of(const char *option)
{
    static const char *const with_one[] = {"--learn", "--table", "--steps", "--clip", "--sensitivity"};
    size_t i;
    for (i = 0; i < sizeof with_one / sizeof *with_one; ++i)
        if (!strcmp(option, with_one[i])) return 1;
    return !strcmp(option, "--teach")                                  ? 3
           : !strcmp(option, "--known") || !strcmp(option, "--listen") ? 0
                                                                       : INT_MAX;
}

int main(int count, char **arguments)
{
    char **const end = arguments + count, **at;
    const char *table_path = 0;
    int32_t sensitivity = NMCIL_SENSITIVITY, i;
    int listens = 0, teaches = 0, learns = 0;
    nmcil_result result;
#ifdef _WIN32 /* as text, the input would lose carriage returns and end at the first byte 26 */
    _setmode(0, _O_BINARY);
#endif
    for (at = arguments + 1; at < end; at += 1 + arguments_of(*at)) {
        if (arguments_of(*at) >= end - at)
            fail(*at, "is not understood. The top of predict.c lists the options.");
        known |= !strcmp(*at, "--known");
        listens |= !strcmp(*at, "--listen");
        teaches |= !strcmp(*at, "--teach");
        learns |= !strcmp(*at, "--learn");
        if (!strcmp(*at, "--table")) table_path = at[1];
        if (!strcmp(*at, "--steps")) steps = number(*at, at[1], 1, LONG_MAX);
        if (!strcmp(*at, "--clip")) clip = number(*at, at[1], 1, NMCIL_SOUND ? LONG_MAX : 0);
        if (!strcmp(*at, "--sensitivity")) sensitivity = (int32_t)number(*at, at[1], 0, 100);
    }
    if (listens && !NMCIL_LISTENS)
        fail("--listen", "needs a network that streams, such as the preset words.");
    if (teaches && !listens) fail("--teach", "goes with --listen.");
#if NMCIL_LISTENS
    nmcil_listen(&listener, 0, print_detection);
    listener.sensitivity = sensitivity;
#endif
    if (table_path) read_table(table_path, !learns && !teaches);
    for (at = arguments + 1; at < end; at += 1 + arguments_of(*at))
        if (!strcmp(*at, "--learn")) learn(at[1]);
#if NMCIL_LISTENS
    for (at = arguments + 1; at < end; at += 1 + arguments_of(*at))
        if (!strcmp(*at, "--teach")) teach(at + 1);
    if (listens) push_until(-1), nmcil_finish(&listener);
#endif
    while (!listens && predict(&result)) {
        printf("%d", (int)result.index);
        if (known) printf(" %d", (int)nmcil_known(&result, sensitivity));
        for (i = 0; i < result.classes; ++i) print_logit(result.totals[i], result.steps);
        putchar('\n');
        fflush(stdout);
    }
    if (table_path && (learns || teaches)) write_table(table_path);
    return 0;
}

#endif
