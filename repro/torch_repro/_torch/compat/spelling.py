"""The names and code by which graphs and generated scripts use torch's private API. This imports no torch."""

CONFIG_MODULES = {
    "dynamo": "torch._dynamo.config",
    "inductor": "torch._inductor.config",
    "functorch": "torch._functorch.config",
    "shapes": "torch.fx.experimental._config",
}

_FAKE_GROUP = "torch.testing._internal.distributed.fake_pg"

# What `import torch` does not import.
LAZY_MODULES = (*CONFIG_MODULES.values(), "torch._inductor.compile_fx", "torch.utils.checkpoint", _FAKE_GROUP)

# How Dynamo's graphs name higher-order operators, and what it writes around them.
HIGHER_ORDER = "torch.ops.higher_order."
CHECKPOINTS = ("tag_activation_checkpoint", "wrap_activation_checkpoint")
LOOPS = ("while_loop", "scan", "associative_scan", "map_impl")
AUTOGRAD_FUNCTION = "autograd_function_apply"
SET_GRAD_ENABLED = "torch._C._set_grad_enabled"
VMAP_CALLS = ("torch._functorch.", "torch._C._functorch.")
# `scan` has no public name yet.
SCAN = "torch._higher_order_ops.scan"

# The keywords of an `autograd.Function`'s call. The first lists saved values by position, and the others outputs.
SAVED_FOR_BACKWARD = "saved_for_backward_idx"
OUTPUT_MARKS = {"dirty_idx": "mark_dirty", "non_differentiable_idx": "mark_non_differentiable"}

# The block size of the mask that `flex_attention` makes when it is given none.
UNMASKED_BLOCK = 1 << 30
# The kernel options that `flex_attention` fills in, and those that it refuses to be given.
ATTENTION_DEFAULTS = {
    "BACKEND": "AUTO",
    "PRESCALE_QK": False,
    "ROWS_GUARANTEED_SAFE": False,
    "BLOCKS_ARE_CONTIGUOUS": False,
    "WRITE_DQ": True,
}
ATTENTION_OWN_OPTIONS = ("OUTPUT_LOGSUMEXP", "OUTPUT_MAX")

DATA_DEPENDENT_OPS = ("item", "tolist", "nonzero", "masked_select", "unique", "repeat_interleave")
DATA_DEPENDENT_SIZES = {
    "dynamo.capture_scalar_outputs": True,
    "dynamo.capture_dynamic_output_shape_ops": True,
}

INDUCTOR_ALONE = '''\
def inductor_alone(graph, inputs):
    """The bug needs the ATen graph as it is, without AOTAutograd's passes."""
    traced = torch.fx.experimental.proxy_tensor.make_fx(graph, tracing_mode="fake")(*inputs)
    fakes = [node.meta["val"] for node in traced.graph.find_nodes(op="placeholder")]
    compiled = torch._inductor.compile_fx.compile_fx_inner(traced, fakes)
    return lambda *arguments: compiled(list(arguments))'''

AHEAD_OF_TIME = """\
class Module(torch.nn.Module):
    def forward(self, {params}):
        return f({params})


def ahead_of_time(*arguments):
    program = torch.export.export(Module(), arguments{dynamic})
    package = torch._inductor.aoti_compile_and_package(program{options})
    return torch._inductor.aoti_load_package(package)(*arguments)"""

UNLESS_DISABLED = """\
disabled = torch._dynamo.config.disable or os.environ.get("TORCHDYNAMO_DISABLE") == "1"
compiled = f if disabled else ahead_of_time"""

# Eager calls of these operators go through Dynamo. The first are known to fail when that is switched off.
NEED_DYNAMO = ("flex_attention", "scan")
TRACED_IN_EAGER = (*NEED_DYNAMO, "cond", "while_loop")
EAGER_WITH_DYNAMO = """\
if torch._dynamo.config.disable:  # Dynamo traces this operator even in eager.
    torch._dynamo.config.disable, compiled = False, f"""


# Inductor's own random numbers, which no seed or setting makes eager's. They replace torch's before an ATen
# graph is written down.
INDUCTOR_RANDOM = ("inductor_random", "inductor_randint")


def setting_path(name: str) -> str:
    prefix, _, key = name.partition(".")
    return f"{CONFIG_MODULES.get(prefix, prefix)}.{key}"


def flag_statement(name: str, value: str) -> str:
    if name == "matmul_precision":
        return f"torch.set_float32_matmul_precision({value})"
    if name == "deterministic":
        return f"torch.use_deterministic_algorithms({'True, warn_only=True' if 'warn' in value else value})"
    if name.endswith("_sdp"):
        return f"torch.backends.cuda.enable_{name}({value})"
    return f"torch.backends.{name} = {value}"


def mark_dynamic(tensor: str, dimension: int) -> str:
    return f"torch._dynamo.maybe_mark_dynamic({tensor}, {dimension})"


def stand_in_group(size: int) -> str:
    store = f"{_FAKE_GROUP}.FakeStore()"
    return f'torch.distributed.init_process_group("fake", store={store}, rank=0, world_size={size})'


GRAPH_BREAK = "torch._dynamo.graph_break()"
