"""The driver's side of `capture` and `explain`. What runs inside the program is in `_torch/hooks`.

Each of the program's processes saves a call's inputs ahead, and reports what happens to the call. `collector`
listens, and `checker` replays the call in a worker. So a check never uses the program's values, random stream or
memory, and a crash loses nothing.
"""
