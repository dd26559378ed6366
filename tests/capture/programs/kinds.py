"""One job with a failure of every kind in Inductor, and failures that are not the compiler's."""

import contextlib

import torch

from support import bugs, custom_ops
from support.cases import planted


def broken_up(x):
    y = x.relu()
    torch._dynamo.graph_break()
    return untouched(y) * 2


@torch.compiler.disable
def untouched(x):
    return x + 1


def out_of_range(x, index):
    return x[index]  # the user's own error


def untraceable(x):
    print(x)  # no graph can hold this
    return x + 1


def main():
    x = torch.randn(8)
    torch.compile(broken_up, options=planted("accuracy"))(x)
    torch.compile(lambda x: custom_ops.nondeterministic(x))(x)
    with torch._dynamo.config.patch(suppress_errors=True):
        torch.compile(lambda x: x.relu() * 2, options=planted("compile_error"))(x)
    with contextlib.suppress(Exception):
        torch.compile(lambda x: x.relu() * 2, options=planted("compile_error"))(x)
    with contextlib.suppress(Exception):
        torch.compile(out_of_range, backend="aot_eager")(x, torch.tensor([99]))
    with contextlib.suppress(Exception):
        torch.compile(untraceable, fullgraph=True)(x)
    for bug in (bugs.pool_gradient, bugs.shifted_rows, bugs.partial_remainder) if bugs.HAS_THEM else ():
        function, arguments = bug()
        with contextlib.suppress(RuntimeError):
            result = torch.compile(function)(*arguments)
            if bug is bugs.pool_gradient:
                (result.sum() * 1e-6).backward()
    # What a kernel throws on one of several threads aborts the process.
    torch.set_num_threads(2)
    torch.compile(lambda x: x.relu(), options=planted("runtime_error"))(torch.randn(32, 64))


if __name__ == "__main__":
    main()
