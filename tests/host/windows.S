// A multiboot kernel that looks like 64-bit Windows in one way: it has the system root's name
// where Windows keeps it, at 0xfffff78000000030.
        .code32
        .text
        .long 0x1badb002, 0, -0x1badb002
        .globl _start
_start: mov $top, %eax
        mov %eax, %cr3
        mov $0x20, %eax
        mov %eax, %cr4
        mov $0xc0000080, %ecx
        mov $0x100, %eax
        xor %edx, %edx
        wrmsr
        mov $0x80000011, %eax
        mov %eax, %cr0
1:      hlt
        jmp 1b

        .macro table name, entry
        .balign 4096, 0
\name:  .long \entry, 0
        .endm
        table top, low3+3
        .fill 494, 8, 0
        .long high3+3, 0
        table low3, low2+3
        table low2, 0x83
        table high3, high2+3
        table high2, high1+3
        table high1, shared+3
        table shared, 0
        .fill 0x28, 1, 0
        .string16 "C:\\Windows"
