"""Backends with one wrong result each. They need no C++ compiler, and see into subgraphs."""

import torch
import torch.utils.checkpoint


def _shift(x):
    return x + 1


def _miscompiling(is_hit, *, only_in_subgraphs=False):
    def backend(graph, examples):
        for module in list(graph.modules())[only_in_subgraphs:]:
            for node in list(module.graph.nodes):
                if node.op == "call_method" and is_hit(node):
                    node.op, node.target = "call_function", _shift
            module.recompile()
        return graph.forward

    return backend


def _is_fused(node):
    return node.target == "cos" and getattr(node.args[0], "target", None) == "sin"


relu = _miscompiling(lambda node: node.target == "relu")
relu_in_subgraphs = _miscompiling(lambda node: node.target == "relu", only_in_subgraphs=True)
cos_of_sin = _miscompiling(_is_fused)
both = _miscompiling(lambda node: node.target == "relu" or _is_fused(node))


@torch.library.custom_op("tests::doubled_in_secret", mutates_args=())
def doubled_in_secret(x: torch.Tensor) -> torch.Tensor:
    return x.mul_(2) + 1


@torch.library.custom_op("tests::transposed", mutates_args=())
def transposed(x: torch.Tensor) -> torch.Tensor:
    return x.t().contiguous()


doubled_in_secret.register_fake(torch.empty_like)
transposed.register_fake(torch.empty_like)


def recomputing(graph, examples):
    """Checkpoints as eager does. It does not notice when a checkpoint's own argument has been written to."""

    def checkpointed(body, *arguments, **options):
        return torch.utils.checkpoint.checkpoint(lambda: body(*arguments), use_reentrant=False)

    for node in graph.graph.nodes:
        if getattr(node.target, "__name__", "") == "tag_activation_checkpoint":
            node.target = checkpointed
    graph.recompile()
    return graph.forward
