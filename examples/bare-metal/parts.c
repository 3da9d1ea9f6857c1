/* The parts that the emulated board lacks. Files on your computer stand in for them, through semihosting. */
#include "board.h"

enum { OPEN = 1, WRITE = 5, READ = 6, SEEK = 10, FOR_READING = 1, FOR_UPDATING = 3 };

#define FILE_NAMED(name, mode) ask(OPEN, (uint32_t)name, mode, sizeof name - 1)

static uint32_t flash, microphone, sensors;

static uint32_t ask(uint32_t operation, uint32_t a, uint32_t b, uint32_t c)
{
    const uint32_t arguments[3] = {a, b, c};
    register uint32_t r0 __asm__("r0") = operation;
    register const uint32_t *r1 __asm__("r1") = arguments;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

static int on_flash(uint32_t operation, uint32_t address, const void *bytes, uint32_t size)
{
    if (!flash) flash = FILE_NAMED("flash.bin", FOR_UPDATING);
    return ask(SEEK, flash, address, 0) || ask(operation, flash, (uint32_t)bytes, size);
}

int read_flash(uint32_t address, void *bytes, uint32_t size)
{
    return on_flash(READ, address, bytes, size);
}

int program_flash(uint32_t address, const void *bytes, uint32_t size)
{
    return on_flash(WRITE, address, bytes, size);
}

int erase_flash(uint32_t page_address)
{
    const uint32_t blank = 0xFFFFFFFFu;
    for (uint32_t at = 0; at < PAGE_BYTES; at += sizeof blank)
        if (on_flash(WRITE, page_address + at, &blank, sizeof blank)) return 1;
    return 0;
}

int read_microphone(int16_t *pcm, size_t count)
{
    if (!microphone) microphone = FILE_NAMED("microphone.bin", FOR_READING);
    return !ask(READ, microphone, (uint32_t)pcm, count * sizeof *pcm);
}

int read_sensors(int32_t *readings, size_t count)
{
    if (!sensors) sensors = FILE_NAMED("sensors.bin", FOR_READING);
    return !ask(READ, sensors, (uint32_t)readings, count * sizeof *readings);
}

void set_lamp(uint32_t percent)
{
    print("The lamp is at "), print_number(percent), print("%\n");
}
