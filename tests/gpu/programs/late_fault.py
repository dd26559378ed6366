"""`late_fault.py rows|sevens`: a stand-in kernel faults in the third call, which capture does not save."""

import sys

import torch

from support import stand_in_cuda

if sys.argv[1] == "rows":
    stand_in_cuda.StandInCuda().install()
    compiled = torch.compile(lambda x: x.sin(), backend=stand_in_cuda.faulting_on_many_rows, dynamic=True)
    for rows in (2, 3, 6):
        compiled(torch.ones(rows, 9))
    print("All three calls have returned.", flush=True)
    torch.cuda.synchronize()
else:
    compiled = torch.compile(lambda x: x.sin(), backend=stand_in_cuda.faulting_on_sevens)
    for value in (1.0, 2.0, 7.0):
        compiled(torch.full((3,), value))
