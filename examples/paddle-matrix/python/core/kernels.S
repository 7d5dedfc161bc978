    .section .rodata
    .global canoe_kernels
    .type canoe_kernels, @object
canoe_kernels:
    .incbin KERNELS
    .byte 0
    .size canoe_kernels, . - canoe_kernels

    .section .note.GNU-stack, "", @progbits
