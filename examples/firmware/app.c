/* A classifier: for each input that arrives, it prints the best class and all the scores. */
#include <string.h>

#include "board.h"
#include "model.h"

static int8_t features[MODEL_INPUT_0_COUNT];
static int8_t scores[MODEL_OUTPUT_0_COUNT];
static model_arena arena;

static void print(const char *text) {
    board_write(text, strlen(text));
}

static void print_number(int number) {
    if (number < 0) {
        print("-");
        number = -number;
    }
    if (number >= 10)
        print_number(number / 10);
    board_write(&"0123456789"[number % 10], 1);
}

static void report(void) {
    int best = 0;
    for (int i = 1; i < MODEL_OUTPUT_0_COUNT; i++)
        if (scores[i] > scores[best])
            best = i;
    print("class ");
    print_number(best);
    print(", scores");
    for (int i = 0; i < MODEL_OUTPUT_0_COUNT; i++) {
        print(" ");
        print_number(scores[i]);
    }
    print("\n");
}

int main(void) {
    while (board_read(features, sizeof features)) {
        const int32_t status = model_run(features, scores, &arena);
        if (status != MODEL_STATUS_OK) {
            print(model_status_text(status));
            return 1;
        }
        report();
    }
    return 0;
}
