# Builds an example and runs it on an emulated Cortex-M4. Its Makefile names its NETWORKS, and the FLASH and the RAM
# that it has to fit. Its prepare.py trains and exports the networks, and makes what the board senses.
PYTHON ?= python
BUILD ?= build
BOARD = ../bare-metal
FLAGS = -O2 -mcpu=cortex-m4 -mthumb
FOLDERS = $(NETWORKS:%=$(BUILD)/%)

# What the firmware has learnt is still in flash.bin when you run it again.
run: $(BUILD)/firmware.elf
	test -f $(BUILD)/flash.bin || head -c 8192 /dev/zero > $(BUILD)/flash.bin
	cd $(BUILD) && qemu-system-arm -M mps2-an386 -display none -nic none -serial stdio -no-reboot -semihosting \
		-kernel firmware.elf

$(BUILD)/firmware.elf: main.c $(BOARD)/board.c $(BOARD)/parts.c $(BOARD)/board.h $(BOARD)/link.ld $(BUILD)/prepared
	for folder in $(FOLDERS); do \
		$(MAKE) -s -C $$folder libnmcil.a CC=arm-none-eabi-gcc AR=arm-none-eabi-ar CFLAGS="$(FLAGS)" || exit; done
	arm-none-eabi-gcc -std=c99 -pedantic -Wall -Wextra $(FLAGS) -ffreestanding -ffunction-sections -nostdlib \
		-Wl,--gc-sections,--defsym=flash_size=$(FLASH),--defsym=ram_size=$(RAM) -T $(BOARD)/link.ld \
		-I $(BOARD) -I $(BUILD) $(FOLDERS:%=-I %) $(filter %.c,$^) $(FOLDERS:%=%/libnmcil.a) -o $@

$(BUILD)/prepared: prepare.py
	PYTHONPATH=$(BOARD):$$PYTHONPATH $(PYTHON) prepare.py $(BUILD)
	touch $@

.PHONY: run
