"""The passes, in the order in which they are tried. `_search/passes.py` says what a pass is."""

from torch_repro._reduce.graph.passes import (
    nodes,
    regions,
    rewiring,
    sizes,
    stage,
    state,
    subgraphs,
    tensors,
    tidying,
)
from torch_repro._reduce.graph.passes.proposal import GraphPass

# Each runs once, while the graph is large and a verdict is slow.
OPENING: tuple[GraphPass, ...] = (
    regions.inline_regions,
    sizes.shrink_large_tensors,
    subgraphs.drop_block_masks,
    nodes.remove_chunks,
    tidying.tidy_up,
    state.drop_backward,
    rewiring.bypass_chunks,
)

# These run until none of them changes anything.
REPEATED: tuple[GraphPass, ...] = (
    # First, as they seldom build a new kernel, and a change to them makes every earlier verdict useless.
    state.drop_settings,
    state.drop_code,
    subgraphs.drop_block_masks,
    nodes.remove_regions,
    nodes.remove_operations,
    rewiring.drop_outputs,
    rewiring.bypass_operations,
    subgraphs.inline_subgraphs,
    regions.shrink_regions,
    subgraphs.drop_subgraph_results,
    subgraphs.drop_subgraph_arguments,
    subgraphs.shrink_subgraphs,
    rewiring.shorten_lists,
    state.drop_backward,
    tensors.make_static,
    tensors.generate_values,
    tensors.make_plain,
    sizes.shrink_sizes,
    sizes.drop_dimensions,
    rewiring.drop_keywords,
    stage.change_stage,
)

# For a cost. Whole lines go first, while there is loss to spare. Sizes stay, as the loss would shrink with them.
OPENING_FOR_COSTS: tuple[GraphPass, ...] = (
    regions.inline_regions,
    nodes.remove_lines,
    state.drop_backward,
    state.drop_settings_but_threads,
    state.drop_code,
    tensors.make_static,
    tensors.generate_values,
    tensors.make_plain,
)

REPEATED_FOR_COSTS: tuple[GraphPass, ...] = (
    nodes.remove_regions,
    nodes.remove_operations,
    subgraphs.inline_subgraphs,
    tensors.generate_values,
    tensors.make_plain,
)
