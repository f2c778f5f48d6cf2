/* The build defines VECTORS, where the board starts. All else has the same place on every Corstone. */
ENTRY(reset)
PHDRS { boot PT_LOAD; code PT_LOAD; data PT_LOAD; }
SECTIONS {
    .vectors VECTORS : { KEEP(*(.vectors)) } :boot
    .text 0x70000000 : { *(.text*) *(.rodata*) } :code
    . = 0x31000000;
    .data : { *(.data*) } :data
    .bss : { *(.bss*) } :data
    stack_top = 0x30008000;
}
