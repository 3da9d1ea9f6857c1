/* The emulated board has more memory than this. These are the sizes of a small chip, unless others are given. */
MEMORY {
    FLASH (rx) : ORIGIN = 0x00000000, LENGTH = DEFINED(flash_size) ? flash_size : 64K
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = DEFINED(ram_size) ? ram_size : 16K
}

SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) *(.got*) . = ALIGN(4); } > FLASH
    .data : { data_start = .; *(.data*) . = ALIGN(4); data_end = .; } > RAM AT > FLASH
    .bss (NOLOAD) : { *(.bss*) *(COMMON) . = ALIGN(4); bss_end = .; } > RAM
    data_image = LOADADDR(.data);
    stack_top = ORIGIN(RAM) + LENGTH(RAM);
    ASSERT(stack_top - bss_end >= 2K, "no room is left for the stack")
}
