/* Convolutions and dense layers, driven by events: an input of zero costs no arithmetic.
 *
 * For each column of the output, the inputs that are not zero are listed once, row by row. The events under a
 * window are then one stretch of that list, and the window's sums stay in registers while it is read.
 * A dense layer is a window as large as its input.
 *
 * Weights are stored as [block of output channels][row][column][input channel][word], the widest blocks
 * first.
 */
#include "blocks.h"

/* Lists the events under one column of windows. Rows and indices count the padding too. */
static void list_events(const nmcil_term *term, const nmcil_column *column, int32_t rows, nmcil_mark *marks,
                        nmcil_event *list)
{
    const nmcil_map *input = &term->input;
    const void *const values = nmcil_values(input, column->memory, column->step);
    const int32_t left = column->index * term->columns.stride - term->columns.padding;
    const int32_t start = nmcil_clip(left, 0, input->columns);
    const int32_t top = nmcil_clip(term->rows.padding, 0, rows);
    const int32_t bottom = nmcil_clip(input->rows + term->rows.padding, top, rows);
    int32_t at, row;
    nmcil_band part;
    part.count = (nmcil_clip(left + term->columns.size, 0, input->columns) - start) * input->channels;
    part.line = input->columns * input->channels;
    part.span = term->columns.size * input->channels;
    part.index = top * part.span + (start - left) * input->channels;
    part.list = list;
    at = (top - term->rows.padding) * part.line + start * input->channels;

    for (row = 0; row <= top; ++row) marks[row].events = 0, marks[row].total = 0;
    if (top != bottom && input->wide)
        nmcil_list_words((const int32_t *)values + at, &part, marks + top, marks + bottom);
    else if (top != bottom)
        nmcil_list_bytes((const uint8_t *)values + at, &part, marks + top, marks + bottom);
    for (row = bottom + 1; row <= rows; ++row)
        marks[row].events = marks[bottom].events, marks[row].total = marks[bottom].total;
}

NMCIL_INLINE void list_pairs(int32_t wide, const void *values, const nmcil_band *band, nmcil_mark *mark)
{
    const int32_t count = band->count, index = band->index;
    nmcil_event *next = band->list;
    int32_t total = 0, at;
    for (at = 0; at != count; at += 2) {
        const int16_t a = (int16_t)nmcil_load(wide, values, at), b = (int16_t)nmcil_load(wide, values, at + 1);
        if (!(a | b)) continue;
        next->index = index + at;
        next++->value = (uint16_t)a + b * 0x10000;
        total += a + b;
    }
    mark->events = (int32_t)(next - band->list), mark->total = (uint32_t)total;
}

/* The same for delayed taps. Their rows lie in different slots of a ring. */
NMCIL_APART void list_taps(int pairs, const nmcil_term *term, uint8_t *memory, nmcil_mark *marks, nmcil_event *list)
{
    const nmcil_map *input = &term->input;
    nmcil_band part;
    int32_t row;
    part.count = part.line = part.span = input->channels;
    marks->events = 0, marks->total = 0;
    for (row = 0; row < input->rows; ++row, ++marks) {
        const void *const values = nmcil_values(input, memory, term->taps[row]);
        part.index = row * part.span;
        part.list = list + marks->events;
        if (pairs && input->wide)
            list_pairs(1, values, &part, marks + 1);
        else if (pairs)
            list_pairs(0, values, &part, marks + 1);
        else if (input->wide)
            nmcil_list_words((const int32_t *)values, &part, marks, marks + 1);
        else
            nmcil_list_bytes((const uint8_t *)values, &part, marks, marks + 1);
        marks[1].events += marks->events, marks[1].total += marks->total;
    }
}

/* Ends a batch where its sums could outgrow 16 bits. Gives the sum of its values. */
static uint32_t shorten(nmcil_batch *batch)
{
    const nmcil_event *end = batch->first;
    uint32_t total = 0;
    while (total + (uint32_t)end->value <= NMCIL_BATCH_TOTAL) total += (uint32_t)end++->value;
    batch->end = end;
    return total;
}

NMCIL_INLINE void copy(const int32_t *from, int32_t *to, int32_t count)
{
    const int32_t *const end = from + count;
    do {
        const int32_t a = from[0], b = from[1], c = from[2], d = from[3];
        to[0] = a, to[1] = b, to[2] = c, to[3] = d;
    } while (to += 4, (from += 4) != end);
}

/* Only small inputs have a block of sixteen channels, and only they need short batches. */
typedef struct {
    nmcil_block *sixteen, *eight, *four;
    int pairs;
} blocks;

/* What all windows of a column have in common. */
typedef struct {
    nmcil_batch batch;
    const blocks *kind;
    const uint32_t *weights;
    int32_t channels, fan_in;
} work;

/* Any batch, for any number of channels. `remaining` is the sum of its values. */
NMCIL_APART void weigh(work *task, uint32_t remaining, const int32_t *from, int32_t *sums)
{
    nmcil_batch *const batch = &task->batch;
    const nmcil_event *const end = batch->end;
    const blocks *const kind = task->kind;
    for (;; batch->first = batch->end, batch->end = end, from = sums) {
        const uint32_t total = kind->sixteen && remaining > NMCIL_BATCH_TOTAL ? shorten(batch) : remaining;
        const uint32_t *weights = task->weights;
        int32_t done = 0;
        batch->correction = 0u - 128u * total;
        for (; kind->sixteen && done + 16 <= task->channels; done += 16, weights += 4 * task->fan_in)
            kind->sixteen(batch, weights, from + done, sums + done);
        for (; done + 8 <= task->channels; done += 8, weights += 2 * task->fan_in)
            kind->eight(batch, weights, from + done, sums + done);
        if (done < task->channels) kind->four(batch, weights, from + done, sums + done);
        if (!(remaining -= total)) return;
    }
}

NMCIL_APART void convolve(const nmcil_term *term, const nmcil_column *column, const blocks *kind)
{
    const int32_t channels = column->channels, size = term->rows.size, stride = term->rows.stride;
    const int32_t span = term->columns.size * term->input.channels, rows = (column->rows - 1) * stride + size;
    nmcil_mark *const marks = (nmcil_mark *)column->events;
    nmcil_event *const list = (nmcil_event *)(void *)(marks + rows + 1);
    int32_t *sums = column->sums, *const end = sums + column->rows * channels, top, done;
    work task;

    /* Most layers have blocks of one width, and most windows one batch. Those take a shorter way. */
    const int32_t width = kind->sixteen && channels >= 16 ? 16 : channels >= 8 ? 8 : 4;
    nmcil_block *const block = width == 16 ? kind->sixteen : width == 8 ? kind->eight : kind->four;
    const uint32_t short_below = channels & (width - 1) ? 0
                                 : kind->sixteen        ? NMCIL_BATCH_TOTAL + 1
                                                        : UINT32_MAX;

    if (term->taps)
        list_taps(kind->pairs, term, column->memory, marks, list);
    else
        list_events(term, column, rows, marks, list);
    task.batch.scale = (uint32_t)term->scale;
    task.kind = kind;
    task.weights = term->weights;
    task.channels = channels;
    task.fan_in = size * span;
    for (top = 0; sums != end; top += stride, sums += channels) {
        const nmcil_mark *const above = marks + top, *const below = above + size;
        const int32_t *const from = column->bias ? column->bias : sums;
        const uint32_t total = below->total - above->total;
        if (above->events == below->events) {
            copy(from, sums, channels);
            continue;
        }
        task.batch.first = list + above->events;
        task.batch.end = list + below->events;
        task.batch.origin = top * span;
        task.batch.correction = 0u - 128u * total;
        if (total >= short_below) {
            weigh(&task, total, from, sums);
            continue;
        }
        block(&task.batch, task.weights, from, sums);
        for (done = width; done != channels; done += width)
            block(&task.batch, task.weights + (done >> 2) * task.fan_in, from + done, sums + done);
    }
}

void nmcil_weigh_spikes(const nmcil_term *term, const nmcil_column *column)
{
    static const blocks kind = {nmcil_spikes_16, nmcil_spikes_8, nmcil_spikes_4, 0};
    convolve(term, column, &kind);
}

void nmcil_weigh_counts(const nmcil_term *term, const nmcil_column *column)
{
    static const blocks kind = {nmcil_counts_16, nmcil_counts_8, nmcil_counts_4, 0};
    convolve(term, column, &kind);
}

void nmcil_weigh_values(const nmcil_term *term, const nmcil_column *column)
{
    static const blocks kind = {0, nmcil_values_8, nmcil_values_4, 0};
    convolve(term, column, &kind);
}

void nmcil_weigh_pairs(const nmcil_term *term, const nmcil_column *column)
{
    static const blocks kind = {0, nmcil_pairs_8, nmcil_pairs_4, 1};
    convolve(term, column, &kind);
}

void nmcil_weigh_large(const nmcil_term *term, const nmcil_column *column)
{
    static const blocks kind = {0, nmcil_large_8, nmcil_large_4, 0};
    convolve(term, column, &kind);
}
