# Firmware for Arm's MPS boards with a Cortex-M4, or another core, around an int8 model of one input and one output.
#
#     make MODEL=kws_ref_model.tflite
#     make run < inputs.bin
#
# CORE=cortex-m7 or CORE=cortex-m55, with a BUILD folder of its own, takes another board.

BUILD ?= build
BATON ?= baton
APP ?= app.c
CORE ?= cortex-m4
BOARD_cortex-m4 = mps2-an386
BOARD_cortex-m7 = mps2-an500
BOARD_cortex-m55 = mps3-an547
CFLAGS = -mcpu=$(CORE) -mthumb -mfloat-abi=hard -O2 -std=c99 -Wall -Wextra -Werror -ffunction-sections -fdata-sections
LDFLAGS = -T board.ld -nostartfiles --specs=nano.specs -Wl,--gc-sections
LDLIBS = -lm

$(BUILD)/firmware.elf: $(APP) board.c $(BUILD)/model.c board.h board.ld
	arm-none-eabi-gcc $(CFLAGS) -I. -I$(BUILD) $(filter %.c,$^) $(LDFLAGS) $(LDLIBS) -o $@
	arm-none-eabi-size $@

$(BUILD)/model.c: $(MODEL)
	$(BATON) compile $(or $(MODEL),$(error name a model, as in: make MODEL=model.tflite)) \
		--target "c -mcpu=$(CORE)" --output $(BUILD)

run: $(BUILD)/firmware.elf
	@qemu-system-arm -machine $(BOARD_$(CORE)) -display none -monitor none -serial none -nic user,restrict=on \
		-semihosting $(QEMU_FLAGS) -kernel $<

.PHONY: run
