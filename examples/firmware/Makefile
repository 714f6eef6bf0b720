# Firmware for Arm's MPS2 board with a Cortex-M4, around an int8 model of one input and one output.
#
#     make MODEL=kws_ref_model.tflite
#     make run < inputs.bin

BUILD ?= build
BATON ?= baton
APP ?= app.c
CFLAGS = -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16 -O2 -std=c99 -Wall -Wextra -Werror \
	-ffunction-sections -fdata-sections
LDFLAGS = -T board.ld -nostartfiles --specs=nano.specs -Wl,--gc-sections

$(BUILD)/firmware.elf: $(APP) board.c $(BUILD)/model.c board.h board.ld
	arm-none-eabi-gcc $(CFLAGS) -I. -I$(BUILD) $(filter %.c,$^) $(LDFLAGS) -lm -o $@
	arm-none-eabi-size $@

$(BUILD)/model.c: $(MODEL)
	$(BATON) compile $(or $(MODEL),$(error name a model, as in: make MODEL=model.tflite)) --target c --output $(BUILD)

run: $(BUILD)/firmware.elf
	@qemu-system-arm -machine mps2-an386 -display none -monitor none -serial none -nic user,restrict=on \
		-semihosting -kernel $<

.PHONY: run
