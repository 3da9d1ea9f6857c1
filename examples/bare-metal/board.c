#include "board.h"

typedef struct {
    uint32_t data, state, control, interrupts, divider;
} uart;

#define UART ((volatile uart *)0x40004000)
#define RESET_CONTROL (*(volatile uint32_t *)0xE000ED0C)
#define COPROCESSOR_ACCESS (*(volatile uint32_t *)0xE000ED88)

extern uint32_t stack_top[], data_image[], data_start[], data_end[], bss_end[];

int main(void);

static void put(char letter)
{
    while (UART->state & 1) continue;
    UART->data = (uint8_t)letter;
}

void print(const char *text)
{
    while (*text) put(*text++);
}

void print_number(uint32_t number)
{
    if (number >= 10) print_number(number / 10);
    put((char)('0' + number % 10));
}

void print_line(const char *what, const char *name)
{
    print(what), print(": "), print(name), print("\n");
}

int same(const char *a, const char *b)
{
    while (*a && *a == *b) ++a, ++b;
    return *a == *b;
}

/* With -no-reboot, this ends QEMU. */
void restart(void)
{
    RESET_CONTROL = 0x05FA0004;
    for (;;) continue;
}

static void start(void)
{
    uint32_t *word = data_start, *image = data_image;
#ifdef __ARM_FP /* the floating-point unit is off after a reset */
    COPROCESSOR_ACCESS = 0xFu << 20;
    __asm__ volatile("dsb\n isb");
#endif
    while (word < data_end) *word++ = *image++;
    while (word < bss_end) *word++ = 0;
    UART->divider = 217; /* 115,200 baud */
    UART->control = 1;
    main();
    restart();
}

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*reset)(void), (*emergency)(void), (*fault)(void);
} vectors = {stack_top, start, restart, restart};
