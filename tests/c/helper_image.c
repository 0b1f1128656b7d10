/* Makes the file IMAGE the sister's PMIx helper. As an array in C it would take long to compile. */
__asm__(".section .rodata\n"
        ".globl PMIX_HELPER, PMIX_HELPER_SIZE\n"
        "PMIX_HELPER: .incbin \"" IMAGE "\"\n"
        "1: .balign 8\n"
        "PMIX_HELPER_SIZE: .dc.a 1b - PMIX_HELPER\n");
