/* machine.S: the switch for x86-64 and AArch64. See machine.h.
 *
 * A switch is like a call, so only the registers that a callee must preserve are saved. They go
 * on the stack itself, and a context is just the stack pointer. The floating-point modes stay with
 * the thread.
 */
#include "platform/machine.h"

#ifdef __APPLE__
.macro begin_function name
        .globl  _\name
        .private_extern _\name
        .balign 16
_\name:
.endm
.macro end_function name
.endm
#else
.macro begin_function name
        .globl  \name
        .hidden \name
        .type   \name, %function
        .balign 16
\name:
.endm
.macro end_function name
        .size   \name, . - \name
.endm
#endif

        .text

#ifdef _WIN64

/* The switch itself is in machine.h. It pops the bounds, the frame pointer and the address to go on
 * at. The stack ends at the first page boundary above `top`, and has 64 KiB of guard below `base`. */
        .globl  gmprt_machine_prepare
gmprt_machine_prepare:
        lea     -64(%rdx), %rax
        sub     $0x10000, %rcx
        mov     %rcx, 0(%rax)           /* The start of the mapping. */
        or      $4095, %rdx
        inc     %rdx
        lea     -GMPRT_FIRST_STACK_SIZE(%rdx), %rcx
        mov     %rcx, 8(%rax)           /* The lowest page. */
        mov     %rdx, 16(%rax)          /* The top. */
        movq    $-1, 24(%rax)           /* No handlers. */
        movq    $0, 32(%rax)            /* rbp */
        lea     first_frame(%rip), %rcx
        mov     %rcx, 40(%rax)
        mov     %r8, 48(%rax)           /* start */
        mov     %r9, 56(%rax)           /* argument */
        ret

first_frame:
        mov     %rax, %rcx
        pop     %rax
        pop     %rdx
        sub     $32, %rsp               /* The callee's room for its arguments. */
        push    $0                      /* A return address that ends unwinding. */
        jmp     *%rax

#elif !defined(GMPRT_UCONTEXT) && defined(__x86_64__)

/* The switch itself is in machine.h. It pops the frame pointer and the address to go on at. */
begin_function gmprt_machine_prepare
        lea     -32(%rsi), %rax
        movq    $0, 0(%rax)             /* rbp: ends the chain of frames */
        lea     first_frame(%rip), %rsi
        mov     %rsi, 8(%rax)
        mov     %rdx, 16(%rax)          /* start */
        mov     %rcx, 24(%rax)          /* argument */
        ret
end_function gmprt_machine_prepare

first_frame:
        .cfi_startproc
        .cfi_undefined rip
        mov     %rax, %rdi
        pop     %rax
        pop     %rsi
        call    *%rax
        ud2
        .cfi_endproc

#elif !defined(GMPRT_UCONTEXT) && defined(__aarch64__)

begin_function gmprt_machine_switch
        stp     x19, x20, [sp, #-160]!
        stp     x21, x22, [sp, #16]
        stp     x23, x24, [sp, #32]
        stp     x25, x26, [sp, #48]
        stp     x27, x28, [sp, #64]
        stp     x29, x30, [sp, #80]
        stp     d8, d9, [sp, #96]
        stp     d10, d11, [sp, #112]
        stp     d12, d13, [sp, #128]
        stp     d14, d15, [sp, #144]
        mov     x9, sp
        str     x9, [x0]
        ldr     x9, [x1]
        mov     sp, x9
        mov     x0, x2
        ldp     d14, d15, [sp, #144]
        ldp     d12, d13, [sp, #128]
        ldp     d10, d11, [sp, #112]
        ldp     d8, d9, [sp, #96]
        ldp     x29, x30, [sp, #80]
        ldp     x27, x28, [sp, #64]
        ldp     x25, x26, [sp, #48]
        ldp     x23, x24, [sp, #32]
        ldp     x21, x22, [sp, #16]
        ldp     x19, x20, [sp], #160
        ret
end_function gmprt_machine_switch

begin_function gmprt_machine_prepare
        sub     x0, x1, #160
        stp     x2, x3, [x0]            /* x19: start; x20: argument */
        adr     x9, 1f                  /* first_frame: Mach-O cannot relocate this to a name. */
        stp     xzr, x9, [x0, #80]      /* x29 ends the chain of frames */
        ret
end_function gmprt_machine_prepare

first_frame:
1:      .cfi_startproc
        .cfi_undefined x30
        mov     x1, x20
        blr     x19
        brk     #0
        .cfi_endproc

#endif

#ifdef __ELF__
        .section .note.GNU-stack, "", %progbits
#endif
