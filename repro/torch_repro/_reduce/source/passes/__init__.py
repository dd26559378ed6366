"""The passes for Python source, in the order in which they are tried. `_search/passes.py` has their contract."""

from torch_repro._reduce.source.passes import calls, expressions, inlining, statements, tensors

# These run once each, while the case is large.
OPENING = (calls.go_down_to_a_callee, calls.drop_calls, calls.compare_less, tensors.generate_tensors)

REPEATED = (
    statements.drop_statements,
    statements.unwrap_blocks,
    calls.drop_calls,
    calls.compare_less,
    calls.drop_settings,
    expressions.keep_an_operand,
    tensors.generate_tensors,
    expressions.drop_items,
    inlining.drop_parameters,
    statements.use_public_api,
    expressions.replace_by_values,
    inlining.inline_variables,
    inlining.inline_functions,
    inlining.unwrap_factories,
    calls.go_down_to_a_callee,
    tensors.shrink_sizes,
    tensors.write_values,
)

# These may copy a value of the user's data into the code.
WRITING_VALUES = (tensors.write_values,)
