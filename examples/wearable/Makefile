# `make run` builds a wearable that hears words and follows motion, and runs it on an emulated Cortex-M4.
NETWORKS = ears body
FLASH = 320K
RAM = 40K

include ../bare-metal/board.mk
