/* What the programs for the emulated board share. Each defines `work`, which reads commands from the file
 * `job` and writes to the file `answers`. Those end with the table, the table's size, and the size of the
 * stack.
 */
#include "nmcil.h"

enum { OPEN = 1, WRITE = 5, READ = 6, EXIT = 0x18, SUCCESS = 0x20026, FAILURE = 0x20023 };

typedef struct {
    uint32_t control, value, reload;
} timer;

#define TIMER ((volatile timer *)0x40000000) /* it counts down */
#define PAINT 0xA5C3A5C3u
#define PAINTED_WORDS 8192

extern uint32_t stack_top[];

static int32_t job, answers;

typedef struct {
    int32_t count;
    char name[32];
} command;

static void work(void);

/* Semihosting: the emulator does the work. */
static int32_t ask(int32_t operation, const void *argument)
{
    register int32_t r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

static int32_t ask_three(int32_t operation, uint32_t a, uint32_t b, uint32_t c)
{
    const uint32_t arguments[3] = {a, b, c};
    return ask(operation, arguments);
}

static int take(void *bytes, uint32_t size)
{
    return ask_three(READ, (uint32_t)job, (uint32_t)bytes, size) == 0;
}

static void give(const void *bytes, uint32_t size)
{
    ask_three(WRITE, (uint32_t)answers, (uint32_t)bytes, size);
}

static void give_with_size(const void *bytes, uint32_t size)
{
    give(bytes, size), give(&size, sizeof size);
}

static void fault(void)
{
    ask(EXIT, (const void *)FAILURE);
}

static void start(void)
{
    volatile uint32_t *const bottom = (volatile uint32_t *)((uint32_t)stack_top - 4 * PAINTED_WORDS);
    int32_t i;
    for (i = 0; i < PAINTED_WORDS - 32; ++i) bottom[i] = PAINT;
    TIMER->reload = TIMER->value = 0xFFFFFFFFu;
    TIMER->control = 1;
    job = ask_three(OPEN, (uint32_t)"job", 1, 3);
    answers = ask_three(OPEN, (uint32_t)"answers", 5, 7);
    work();
    for (i = 0; bottom[i] == PAINT;) ++i;
    i = 4 * (PAINTED_WORDS - i);
    give(&i, sizeof i);
    ask(EXIT, (const void *)SUCCESS);
}

/* The emulator starts with RAM cleared. */
__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*handlers[6])(void);
} vectors = {stack_top, {start, fault, fault, fault, fault, fault}};
