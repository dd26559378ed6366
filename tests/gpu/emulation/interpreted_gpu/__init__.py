"""A Triton backend for CPU tensors, with which Inductor's Triton path runs on a machine that has no GPU.

Each kernel is compiled to an sm_90 cubin by Triton's own NVIDIA backend, so compile errors are real. The cubin is never
run: Triton's interpreter runs the kernel's source. So there are no races, streams or GPU rounding.

Triton finds it through the `.dist-info` beside this package, and Inductor uses it under `cpu_backend = "triton"`.
"""

CAPABILITY, WARP_SIZE = 90, 32
