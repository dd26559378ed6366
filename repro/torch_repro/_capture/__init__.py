"""The driver's side of `capture` and `explain`. What runs inside the program is in `_torch/hooks`.

Each of the program's processes saves a call's inputs before the call runs, and reports what happens to it.
`collector` listens, and `checker` replays the call in a worker. So a check never touches the program's tensors,
random number generators or memory, and a crash loses nothing.
"""
