# `make run` trains a network, exports it as C, builds the firmware, and runs it on an emulated Cortex-M4.
NETWORKS = network
FLASH = 64K
RAM = 16K

include ../bare-metal/board.mk
