"""The XID errors of NVIDIA's driver that take a GPU out of service."""

# NVIDIA's catalog asks for a reset or a reboot after these. Most others are caused by the program.
FATAL_XIDS = {
    46: "the GPU stopped processing",
    48: "a double-bit ECC error",
    62: "an internal micro-controller halted",
    64: "memory could not be remapped",
    74: "an NVLink error",
    79: "the GPU has fallen off the bus",
    95: "an uncontained memory error",
    109: "a context switch timed out",
    110: "a security fault",
    119: "its GSP timed out",
    120: "a GSP error",
    136: "link training failed",
    140: "an unrecovered ECC error",
    143: "the GPU failed to initialise",
}
