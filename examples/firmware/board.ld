/* The board has more of both. These are the sizes of a common small part, so the linker says if a model would not fit. */
MEMORY {
    FLASH (rx) : ORIGIN = 0x00000000, LENGTH = 512K
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = 128K
}

ENTRY(reset)

SECTIONS {
    .text : {
        KEEP(*(.vectors))
        *(.text* .rodata*)
    } > FLASH

    .ARM.exidx : { *(.ARM.exidx*) } > FLASH

    /* The stack comes first, so that it runs out of memory rather than into the data. */
    .stack (NOLOAD) : {
        . += 1K;
        stack_top = .;
    } > RAM

    .data : {
        data_start = .;
        *(.data*)
        data_end = .;
    } > RAM AT > FLASH
    data_image = LOADADDR(.data);

    .bss (NOLOAD) : {
        bss_start = .;
        *(.bss* COMMON)
        bss_end = .;
    } > RAM
}
