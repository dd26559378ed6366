"""The only package that imports torch. The driver, which is the command's own process, stays out of it.

compat: every use of torch's private API.
case: FX graphs and tensors, to a case and back.
errors: what an exception says about the compiler or the machine.
worker: what runs in a worker process.
hooks: what runs inside the user's program.
"""
