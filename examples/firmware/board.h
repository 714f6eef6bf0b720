/* Input and output. */
#ifndef BOARD_H
#define BOARD_H

#include <stdbool.h>
#include <stddef.h>

bool board_read(void *data, size_t size); /* False once the input has ended. */
void board_write(const void *data, size_t size);

#endif
