# `make run` builds a lamp that obeys a voice, and runs it on an emulated Cortex-M4. The voice is that of espeak-ng.
NETWORKS = network
FLASH = 256K
RAM = 32K

include ../bare-metal/board.mk
