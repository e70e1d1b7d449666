from toolberth_loop_native import Native
from toolberth_testing.loops import LoopConformance


class TestNative(LoopConformance):
    loop = Native()
