/* Start-up code for a Cortex-M, with input and output through a debug probe or an emulator (semihosting).
 * A product would read its sensor here. */
#include "board.h"

#include <stdint.h>
#include <string.h>

#define COPROCESSOR_ACCESS (*(volatile uint32_t *)0xE000ED88)

enum { OPEN = 0x01, WRITE = 0x05, READ = 0x06, EXIT = 0x20, APPLICATION_EXIT = 0x20026 };

extern char stack_top[], data_start[], data_end[], data_image[], bss_start[], bss_end[];
int main(void);

static uintptr_t input, output;

static uintptr_t ask_host(uintptr_t operation, uintptr_t first, uintptr_t second, uintptr_t third) {
    const uintptr_t arguments[] = {first, second, third};
    register uintptr_t r0 __asm__("r0") = operation;
    register const uintptr_t *r1 __asm__("r1") = arguments;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

bool board_read(void *data, size_t size) {
    const uintptr_t end = (uintptr_t)data + size;
    while (size) {
        const size_t missing = ask_host(READ, input, end - size, size);
        if (missing >= size)
            return false;
        size = missing;
    }
    return true;
}

void board_write(const void *data, size_t size) {
    ask_host(WRITE, output, (uintptr_t)data, size);
}

static void fault(void) {
    ask_host(EXIT, APPLICATION_EXIT, 2, 0);
}

void reset(void) {
    COPROCESSOR_ACCESS |= 0xF << 20; /* The floating-point unit, and Helium. */
    __asm__ volatile("dsb\n isb");
    memcpy(data_start, data_image, (uintptr_t)data_end - (uintptr_t)data_start);
    memset(bss_start, 0, (uintptr_t)bss_end - (uintptr_t)bss_start);
    input = ask_host(OPEN, (uintptr_t)":tt", 0, 3);
    output = ask_host(OPEN, (uintptr_t)":tt", 4, 3);
    ask_host(EXIT, APPLICATION_EXIT, (uintptr_t)main(), 0);
}

__attribute__((section(".vectors"), used)) static const struct {
    void *stack;
    void (*handlers[3])(void);
} vectors = {stack_top, {reset, fault, fault}};
