/* A lamp that obeys its owner's voice, and learns one more command when it is asked to. */
#include "board.h"
#include "nmcil.h"

static const nmcil_flash flash = {0, FLASH_BYTES, PAGE_BYTES, read_flash, program_flash, erase_flash};
static nmcil_listener listener;

static void obey(const nmcil_detection *command)
{
    print_line("Heard", command->name);
    if (same(command->name, "illuminate")) set_lamp(100);
    if (same(command->name, "darkness")) set_lamp(0);
    if (same(command->name, "my own word")) set_lamp(10);
    if (same(command->name, "remember this")) nmcil_teach(&listener, "my own word", 3);
}

static void confirm(const nmcil_detection *sample)
{
    if (listener.status != NMCIL_OK)
        print_line("Could not keep", sample->name);
    else
        print_line(listener.lessons ? "Once more" : "Learnt and saved", sample->name);
}

int main(void)
{
    int16_t pcm[NMCIL_RATE / 100];
    nmcil_listen(&listener, &flash, obey);
    listener.on_taught = confirm;
    for (int32_t index = 0; nmcil_class_name(&listener.learnt, index); ++index)
        print_line("Listening for", nmcil_class_name(&listener.learnt, index));
    while (read_microphone(pcm, NMCIL_RATE / 100)) nmcil_push(&listener, pcm, NMCIL_RATE / 100);
    return 0;
}
