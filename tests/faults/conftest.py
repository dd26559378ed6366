from support.in_process import replays_here
from support.scripted_workers import answer

__all__ = ["answer", "replays_here"]
