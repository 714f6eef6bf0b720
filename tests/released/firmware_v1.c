#include <string.h>

#include "model.h"

int main(void) {
    static kws_arena arena;
    int32_t x[KWS_INPUT_0_COUNT] = {1, 2, 3}, y[KWS_OUTPUT_0_COUNT];
    if (sizeof x != KWS_INPUT_0_BYTES || sizeof y != KWS_OUTPUT_0_BYTES || KWS_WEIGHT_BYTES != 12)
        return 1;
    if (sizeof arena < KWS_ARENA_BYTES || (uintptr_t)&arena % KWS_ARENA_ALIGNMENT)
        return 2;
    if (kws_run(x, y, &arena) != KWS_STATUS_OK || y[2] != 6 || kws_run(x, y, arena.bytes + 1) != KWS_STATUS_MISALIGNED)
        return 3;
    x[1] = 0;
    return !strstr(kws_status_text(kws_run(x, y, &arena)), "zero") || kws_fault_value(&arena) != 0;
}
