/* All that belongs to the board, which is Arm's MPS2 with a Cortex-M4. A vendor's SDK has the same for yours.
 */
#ifndef BOARD_H
#define BOARD_H

#include <stddef.h>
#include <stdint.h>

void print(const char *text);
void print_number(uint32_t number);
void print_line(const char *what, const char *name);
int same(const char *a, const char *b);
void restart(void);

/* Each gives 0 on success. */
enum { FLASH_BYTES = 8192, PAGE_BYTES = 4096 };
int read_flash(uint32_t address, void *bytes, uint32_t size);
int program_flash(uint32_t address, const void *bytes, uint32_t size);
int erase_flash(uint32_t page_address);

/* Each waits for so many values, and gives 0 once there are no more. */
int read_microphone(int16_t *pcm, size_t count);
int read_sensors(int32_t *readings, size_t count);

void set_lamp(uint32_t percent);

#endif
