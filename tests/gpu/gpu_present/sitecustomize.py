"""Gives every Python process a stand-in GPU."""

from support.stand_in_cuda import StandInCuda

StandInCuda().install()
