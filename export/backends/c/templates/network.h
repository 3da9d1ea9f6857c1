/* What network.c gives to the rest of the library. */
#ifndef NMCIL_NETWORK_H
#define NMCIL_NETWORK_H

#include "kernels.h"
#include "nmcil.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Runs every layer: for one step of a recording, or for all steps of a still input. It adds the logits to the first
 * NMCIL_CLASSES words of the memory, and the features to the NMCIL_FEATURES after those. */
void nmcil_run(uint8_t *memory, const nmcil_input *input);

/* The start of the memory, which lasts from one step to the next. It is all zeros at rest. */
extern const int32_t nmcil_lasting_words;

#ifdef __cplusplus
}
#endif

#endif
