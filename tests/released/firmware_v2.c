/* Written against the header of a model with state: it gives the total so far, which starts as {3, 4}. */
#include "model.h"

int main(void) {
    static kws_arena arena;
    const int32_t x[KWS_INPUT_0_COUNT] = {10, 20};
    int32_t total[KWS_OUTPUT_0_COUNT];
    kws_state state;
    for (int round = 0; round < 2; round++) {
        kws_reset(&state);
        for (int32_t step = 0; step < 3; step++)
            if (kws_run(x, total, &state, &arena) != KWS_STATUS_OK || total[1] != 4 + 20 * step)
                return 1;
    }
    return 0;
}
