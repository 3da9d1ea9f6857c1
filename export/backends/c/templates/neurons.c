/* From one column of sums to what the neurons send. In each step, with x as the sum:
 *
 *     i = synaptic_decay * i + x
 *     u = max(decay * u + i, floor)
 *     n = clip(u / threshold, 0, highest)
 *     u = u - n * threshold, or 0 where n > 0
 *
 * Halving u drops a bit. That changes no spike, since x and the threshold are whole. Other decays are rounded.
 */
#include "kernels.h"

#define LARGEST 0x3FFFFFFF /* of a sum, a current or a membrane, so that any two add up within 32 bits */

NMCIL_INLINE int32_t spike_count(const nmcil_neuron *neuron, const nmcil_constants *own, int32_t membrane)
{
    int32_t count;
    if (membrane < own->threshold) return 0;
    count = (int32_t)((uint32_t)((uint64_t)(uint32_t)membrane * own->reciprocal >> 32) >> neuron->shift);
    return count < neuron->highest ? count : neuron->highest;
}

NMCIL_INLINE int32_t rounded(const nmcil_neuron *neuron, int32_t value)
{
    const int32_t half = (int32_t)1 << neuron->shift >> 1;
    return nmcil_clip((value + half) >> neuron->shift, neuron->lowest, neuron->highest);
}

NMCIL_INLINE int32_t decayed(int32_t value, int32_t decay, int32_t rounding)
{
    return (int32_t)(((int64_t)value * decay + rounding) >> 30);
}

/* The kernels copy what they read into locals: to a compiler, any byte that they store might change it. */

/* No neuron at all, or a ReLU. */
void nmcil_pass(const nmcil_neuron *settings, const nmcil_column *column, const nmcil_map *output)
{
    const nmcil_neuron neuron = *settings;
    const int32_t channels = output->channels, wide = output->wide;
    void *const values = nmcil_values(output, column->memory, column->step);
    int32_t row, i;
    for (row = 0; row < column->rows; ++row) {
        const int32_t *sums = column->sums + row * column->channels;
        const int32_t at = (row * output->columns + column->index) * channels;
        for (i = 0; i < channels; ++i) nmcil_store(wide, values, at + i, rounded(&neuron, sums[i]));
    }
}

/* A neuron that keeps nothing from step to step needs no membrane. */
void nmcil_fire_once(const nmcil_neuron *settings, const nmcil_column *column, const nmcil_map *output)
{
    const nmcil_neuron neuron = *settings;
    const nmcil_constants shared = *neuron.constants;
    const int32_t channels = output->channels, line = output->columns * channels, rest = channels & 3;
    uint8_t *const values = (uint8_t *)nmcil_values(output, column->memory, column->step);
    const int32_t *sums = column->sums, *const end = sums + column->rows * column->channels;
    int32_t at, i;
    for (at = column->index * channels; sums != end; at += line) {
        uint8_t *spikes = values + at, *const fours = spikes + channels - rest;
        for (; spikes != fours; spikes += 4, sums += 4) {
            spikes[0] = (uint8_t)spike_count(&neuron, &shared, sums[0]);
            spikes[1] = (uint8_t)spike_count(&neuron, &shared, sums[1]);
            spikes[2] = (uint8_t)spike_count(&neuron, &shared, sums[2]);
            spikes[3] = (uint8_t)spike_count(&neuron, &shared, sums[3]);
        }
        if (!rest) continue;
        for (i = 0; i < rest; ++i) spikes[i] = (uint8_t)spike_count(&neuron, &shared, sums[i]);
        sums += 4;
    }
}

NMCIL_INLINE int32_t fire(int32_t halvings, int32_t threshold, int32_t sum, int32_t membrane, uint8_t *spike)
{
    const int32_t value = (membrane >> halvings) + sum;
    const int32_t silent = (value - threshold) >> 31; /* all ones or all zeros */
    *spike = (uint8_t)(silent + 1);
    return value & silent;
}

/* Neighbours are loaded together, and stored together. */
NMCIL_INLINE void fire_two(int32_t halvings, int32_t threshold, const int32_t *sums, int32_t *membranes,
                           uint8_t *spikes)
{
    const int32_t x = sums[0], y = sums[1], u = membranes[0], v = membranes[1];
    const int32_t first = fire(halvings, threshold, x, u, spikes);
    const int32_t second = fire(halvings, threshold, y, v, spikes + 1);
    membranes[0] = first;
    membranes[1] = second;
}

/* One spike a step, a reset to zero, and a decay that is a power of two. */
void nmcil_fire_simple(const nmcil_neuron *neuron, const nmcil_column *column, const nmcil_map *output)
{
    const int32_t halvings = neuron->halvings, threshold = neuron->constants->threshold;
    const int32_t channels = output->channels, line = output->columns * channels, rest = channels & 3;
    uint8_t *const values = (uint8_t *)nmcil_values(output, column->memory, column->step);
    const int32_t *sums = column->sums, *const end = sums + column->rows * column->channels;
    int32_t *membranes = column->membranes, at, i;
    for (at = column->index * channels; sums != end; at += line) {
        uint8_t *spikes = values + at, *const fours = spikes + channels - rest;
        for (; spikes != fours; spikes += 4, sums += 4, membranes += 4) {
            fire_two(halvings, threshold, sums, membranes, spikes);
            fire_two(halvings, threshold, sums + 2, membranes + 2, spikes + 2);
        }
        if (!rest) continue;
        for (i = 0; i < rest; ++i) membranes[i] = fire(halvings, threshold, sums[i], membranes[i], spikes + i);
        sums += 4, membranes += 4;
    }
}

/* The whole rule. Without a threshold, the neuron sends u. */
void nmcil_integrate(const nmcil_neuron *settings, const nmcil_column *column, const nmcil_map *output)
{
    const nmcil_neuron neuron = *settings;
    const int32_t channels = output->channels, wide = output->wide, size = column->rows * column->channels;
    void *const values = nmcil_values(output, column->memory, column->step);
    int32_t row, i;
    for (row = 0; row < column->rows; ++row) {
        const int32_t *sums = column->sums + row * column->channels;
        const int32_t at = (row * output->columns + column->index) * channels;
        int32_t *membranes = column->membranes + row * column->channels;
        const nmcil_constants *own = neuron.constants + at * neuron.stride;
        for (i = 0; i < channels; ++i, own += neuron.stride) {
            int32_t current = sums[i], membrane, sent;
            if (neuron.filters) {
                current += decayed(membranes[size + i], own->synaptic_decay, neuron.rounding);
                membranes[size + i] = current = nmcil_clip(current, -LARGEST - 1, LARGEST);
            }
            membrane = decayed(membranes[i], own->decay, neuron.rounding) + current;
            membrane = nmcil_clip(membrane, neuron.floor, LARGEST);
            if (!own->threshold)
                sent = rounded(&neuron, membrane);
            else if ((sent = spike_count(&neuron, own, membrane)) != 0)
                membrane = own->drop ? membrane - sent * own->drop : 0;
            membranes[i] = membrane;
            nmcil_store(wide, values, at + i, sent);
        }
    }
}
